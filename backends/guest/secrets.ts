import { z } from 'zod';
import { failure } from '../../actors/protocol/errors.js';
import { shellQuoted } from '../../actors/protocol/shell.js';
import { Nonsense } from './wire.js';

const MEMO_BYTES_MAX = 4 << 20;
const SHELL_NAME = /^[A-Za-z_][A-Za-z0-9_]*$/;

const text = z.string().refine((value) => !value.includes('\0'));
const memo = z.object({
  version: z.int().min(0).max(0xfffffffe),
  current: z.array(z.tuple([text, text])),
  values: z.array(z.string()),
});

/** A sandbox's secrets. The guest keeps them for the next daemon, as a memo that it does not read. */
export class Secrets {
  static readonly NONE = new Secrets(0, {}, []);

  private constructor(
    /** Goes up with each change, which tells a running shell that it is behind. */
    readonly version: number,
    readonly current: Readonly<Record<string, string>>,
    /** Earlier ones too: output must be masked for as long as a process may hold them. */
    readonly values: readonly string[],
  ) {}

  static fromMemo(data: Buffer): Secrets {
    if (data.length === 0) return Secrets.NONE;
    try {
      const { version, current, values } = memo.parse(JSON.parse(data.toString()));
      return new Secrets(version, Object.fromEntries(current), values);
    } catch {
      // The parser's message would quote the secrets.
      throw new Nonsense('its memo of the secrets is damaged');
    }
  }

  with(added: Readonly<Record<string, string>>): Secrets {
    if (Object.entries(added).every(([name, value]) => this.current[name] === value)) return this;
    const values = [...new Set([...this.values, ...Object.values(added)])];
    return new Secrets(this.version + 1, { ...this.current, ...added }, values);
  }

  toMemo(): Buffer {
    const { version, current, values } = this;
    const data = Buffer.from(JSON.stringify({ version, current: Object.entries(current), values }));
    if (data.length <= MEMO_BYTES_MAX) return data;
    throw failure(
      'quota',
      `All the secrets that this sandbox was ever given come to over ${MEMO_BYTES_MAX} bytes. Start a new sandbox.`,
    );
  }

  /** Commands that bring a running shell up to date. It has no way to take a name that is not a variable's. */
  exports(): string {
    return Object.entries(this.current)
      .filter(([name]) => SHELL_NAME.test(name))
      .map(([name, value]) => `\\command export ${name}=${shellQuoted(value)} || :`)
      .join('\n');
  }
}
