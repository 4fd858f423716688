// Collects results in any order, on disk, and writes them out in the order of the tasks.
import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { safe, write } from '../print.js';

export class ResultsFile {
  /** The file to replace. Null for stdout, a pipe or a device, which are written in place. */
  private readonly target: string | null;
  private readonly spool: number;
  private readonly places: { offset: number; sizeBytes: number }[] = [];
  private spoolBytes = 0;

  /** Refuses now, before any work, a path that cannot be written or is the input. Null is stdout. */
  constructor(
    private readonly path: string | null,
    input: fs.Stats,
  ) {
    try {
      const existing = path === null ? undefined : fs.statSync(path, { throwIfNoEntry: false });
      if (existing?.isDirectory() || path?.endsWith('/')) throw new Error('it is a folder');
      if (existing?.isFile() && existing.dev === input.dev && existing.ino === input.ino) {
        throw new Error('it is the task file');
      }
      this.target = path !== null && existing ? (existing.isFile() ? fs.realpathSync(path) : null) : path;
      // The spool has no name, so even a worker that is killed leaves nothing behind.
      const name = this.scratchName();
      this.spool = fs.openSync(name, 'wx+', 0o600);
      fs.unlinkSync(name);
    } catch (error) {
      const missing = (error as NodeJS.ErrnoException).code === 'ENOENT';
      const cause = missing ? 'its folder does not exist' : messageOf(error);
      throw failure('invalid', `Cannot write results to ${path ?? 'stdout'}: ${cause}. Give another --out.`);
    }
  }

  private scratchName(): string {
    const beside = this.target ?? join(tmpdir(), 'rollbox');
    return join(dirname(beside), `.${basename(beside).slice(0, 50)}.${randomBytes(6).toString('hex')}`);
  }

  put(index: number, result: unknown): void {
    const line = Buffer.from(`${safe(JSON.stringify(result))}\n`);
    fs.writeFileSync(this.spool, line);
    this.places[index] = { offset: this.spoolBytes, sizeBytes: line.length };
    this.spoolBytes += line.length;
  }

  private *lines(): Generator<Buffer> {
    for (const { offset, sizeBytes } of this.places) {
      const line = Buffer.alloc(sizeBytes);
      fs.readSync(this.spool, line, { position: offset });
      yield line;
    }
  }

  /** Call it once every task has a result. A file is replaced whole or not at all. */
  async finish(): Promise<void> {
    const scratch = this.scratchName();
    try {
      if (this.path === null) for (const line of this.lines()) await write(process.stdout, line);
      else if (this.target === null) await pipeline(this.lines(), fs.createWriteStream(this.path));
      else {
        await fs.promises.writeFile(scratch, this.lines(), { flag: 'wx', flush: true });
        fs.renameSync(scratch, this.target);
      }
    } finally {
      fs.rmSync(scratch, { force: true });
      fs.closeSync(this.spool);
    }
  }
}
