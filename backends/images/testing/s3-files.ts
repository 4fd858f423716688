// Makes s3rver's writes safe side by side. As shipped, it answers before a file is written, and a deletion removes
// the folder that another request is about to write in, which ends the process.
import { createHash, randomUUID } from 'node:crypto';
import { createWriteStream, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';

type Content = Buffer | Readable;

interface Written {
  readonly size: number;
  readonly md5: string;
}

/** The part of s3rver's FilesystemStore that is used here. */
export interface Files {
  readonly rootDirectory: string;
  getResourcePath(bucket: string, key: string | undefined, resource: string): string;
  putMetadata(bucket: string, key: string, metadata: object): Promise<void>;
  putObject(object: { bucket: string; key: string; content: Content; metadata: object }): Promise<Written>;
  putPart(bucket: string, uploadId: string, partNumber: number, content: Content): Promise<Written>;
  deleteObject(bucket: string, key: string): Promise<void>;
}

export function makeAtomic(files: Files): void {
  async function write(path: string, content: Content, prepare?: () => Promise<void>): Promise<Written> {
    const [draft, hash] = [join(files.rootDirectory, randomUUID()), createHash('md5')];
    const [source, target] = [
      Buffer.isBuffer(content) ? Readable.from(content) : content,
      createWriteStream(draft),
    ];
    const written = pipeline(source, target);
    source.on('data', (chunk: Buffer) => hash.update(chunk));
    await written;
    mkdirSync(dirname(path), { recursive: true });
    await prepare?.();
    const md5 = hash.digest('hex');
    writeFileSync(`${path}.md5`, md5);
    renameSync(draft, path);
    return { size: target.bytesWritten, md5 };
  }

  files.putObject = ({ bucket, key, content, metadata }) =>
    write(files.getResourcePath(bucket, key, 'object'), content, () =>
      files.putMetadata(bucket, key, metadata),
    );
  files.putPart = (bucket, uploadId, partNumber, content) =>
    write(join(files.getResourcePath(bucket, undefined, 'uploads'), uploadId, String(partNumber)), content);
  files.deleteObject = async (bucket, key) => {
    for (const resource of ['object', 'object.md5', 'metadata.json']) {
      rmSync(files.getResourcePath(bucket, key, resource), { force: true });
    }
  };
}
