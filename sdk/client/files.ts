import { decode } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import { payloadSize } from '../../actors/protocol/fields.js';
import type { FileEntry } from '../../actors/protocol/results.js';
import { bytesOf } from './arguments.js';
import { fetchPayload, outgoing } from './payloads.js';
import { dataOf, textOf } from './results.js';
import { planStep, type Steps } from './steps.js';
import type { Data, StepOptions, Transferred, WriteOptions } from './types.js';

/** V8's longest string. */
const TEXT_BYTES_MAX = 2 ** 29 - 24;

/** The calls that touch this machine's disk. `connect` supplies them. */
export interface Transfers {
  upload(steps: Steps, local: string, remote: string, options?: WriteOptions): Promise<Transferred>;
  download(steps: Steps, remote: string, local: string, options?: StepOptions): Promise<Transferred>;
}

/** Each call is a step. A relative path starts from the image's working folder. */
export class Files {
  readonly #steps: Steps;
  readonly #transfers: Transfers | null;

  /** @internal */
  constructor(steps: Steps, transfers: Transfers | null) {
    this.#steps = steps;
    this.#transfers = transfers;
  }

  /** Makes missing folders, and replaces the file whole or not at all. */
  async write(path: string, data: Data, options?: WriteOptions): Promise<void> {
    const { payload, upload } = outgoing(bytesOf(data, 'data of files.write'), 'data of files.write');
    return this.#steps.perform(
      planStep('files.write', { kind: 'write', path, data: payload }, options, upload),
    );
  }

  async read(path: string, options?: StepOptions): Promise<Uint8Array> {
    return this.#fetch('read', path, options);
  }

  async readText(path: string, options?: StepOptions): Promise<string> {
    return textOf(await this.#fetch('read', path, options, TEXT_BYTES_MAX));
  }

  /** One folder's entries, sorted by name. */
  async list(path: string, options?: StepOptions): Promise<FileEntry[]> {
    return decode(await this.#fetch('list', path, options)) as FileEntry[];
  }

  /** Removes a file, or a folder with all that is in it. */
  async remove(path: string, options?: StepOptions): Promise<void> {
    return this.#steps.perform(planStep('files.remove', { kind: 'remove', path }, options));
  }

  /** Streams a file or a folder of this machine into the sandbox. */
  async upload(local: string, remote: string, options?: WriteOptions): Promise<Transferred> {
    return this.#disk().upload(this.#steps, local, remote, options);
  }

  /** Streams a file or a folder to this machine. Nothing appears at `local` until all of it has arrived. */
  async download(remote: string, local: string, options?: StepOptions): Promise<Transferred> {
    return this.#disk().download(this.#steps, remote, local, options);
  }

  #fetch(
    kind: 'read' | 'list',
    path: string,
    options: StepOptions | undefined,
    bytesMax = Infinity,
  ): Promise<Uint8Array> {
    const plan = planStep(`files.${kind}`, { kind, path }, options);
    return this.#steps.complete(plan, (end) => {
      const sizeBytes = payloadSize(dataOf(end));
      if (sizeBytes <= bytesMax) return fetchPayload(this.#steps, dataOf(end), plan.signal);
      const message = `${JSON.stringify(path)} has ${sizeBytes} bytes, too many for a string. Use files.download.`;
      throw failure('file-error', message, { details: { errno: 'EFBIG' } });
    });
  }

  #disk(): Transfers {
    if (this.#transfers) return this.#transfers;
    throw failure('unsupported', 'This client has no disk. Use files.write and files.read, or connect().');
  }
}
