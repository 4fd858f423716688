// Every call that touches the store goes through here, since the store may be a mount that hangs.
export { chmod, copyFile, mkdir, readFile, readdir, rename, rm, stat, writeFile } from 'node:fs/promises';
