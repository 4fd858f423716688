// What running commands have written so far. The journal has a command's output only once it ends.
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { Client } from '../../sdk/index.js';
import type { StepRow } from '../replay/timeline.js';

const FOLLOWED_MAX = 64;
const KEPT_BYTES = 64 * 1024;
/** A command that no page has asked about for this long is no longer followed. */
const UNASKED_MS = 30_000;
const WRITING_KINDS = ['exec', 'shell', 'spawn', 'terminal'];

interface Followed {
  tail: Buffer;
  failure: unknown;
  readonly ending: AbortController;
  readonly timer: NodeJS.Timeout;
}

export class LiveOutput {
  readonly #followed = new Map<string, Followed>();

  constructor(private readonly client: Pick<Client, 'output'>) {}

  /** The end of both streams, as they came. The first call starts to follow, and gives nothing. */
  tailOf(sandbox: SandboxInfo, step: StepRow): Buffer | null {
    if (step.outcome !== null || !WRITING_KINDS.includes(step.action.kind)) return null;
    const key = `${sandbox.id} ${step.number}`;
    const followed = this.#followed.get(key) ?? this.#follow(key, sandbox, step.number);
    if (followed.failure) {
      this.#drop(key);
      throw followed.failure;
    }
    followed.timer.refresh();
    return followed.tail.length > 0 ? followed.tail : null;
  }

  stop(): void {
    for (const key of this.#followed.keys()) this.#drop(key);
  }

  #follow(key: string, sandbox: SandboxInfo, step: number): Followed {
    const [oldest] = this.#followed.keys();
    if (oldest && this.#followed.size >= FOLLOWED_MAX) this.#drop(oldest);
    const timer = setTimeout(() => this.#drop(key), UNASKED_MS);
    const followed: Followed = { tail: Buffer.alloc(0), failure: null, ending: new AbortController(), timer };
    this.#followed.set(key, followed);
    const read = async (): Promise<void> => {
      for await (const { data } of this.client.output(sandbox, step, { signal: followed.ending.signal })) {
        followed.tail = Buffer.concat([followed.tail, data]).subarray(-KEPT_BYTES);
      }
    };
    read().catch((error: unknown) => (followed.failure = error));
    return followed;
  }

  #drop(key: string): void {
    const followed = this.#followed.get(key);
    this.#followed.delete(key);
    clearTimeout(followed?.timer);
    followed?.ending.abort();
  }
}
