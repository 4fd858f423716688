import { createHash } from 'node:crypto';

/** What happened in one run, a line an event. Its hash, with all that was stored, is the run's digest. */
export class Transcript {
  private readonly entries: { atMs: number; who: string; text: string }[] = [];
  private readonly aliases = new Map<string, string>();
  private readonly hash = createHash('sha256');

  constructor(private readonly nowMs: () => number) {}

  note(who: string, text: string): void {
    const atMs = this.nowMs();
    this.entries.push({ atMs, who, text });
    this.hash.update(`${atMs} ${who} ${text}\n`);
  }

  absorb(data: Uint8Array | string): void {
    this.hash.update(data);
  }

  /** Shows a random id, or a key, under a name that a reader can follow. */
  alias(id: string, name: string): void {
    this.aliases.set(id, name);
  }

  digest(): string {
    return this.hash.copy().digest('hex').slice(0, 32);
  }

  readable(text: string): string {
    return text.replace(/sandbox\.[\w.]+\w|\b[a-z0-9]{20}\b/g, (id) => this.aliases.get(id) ?? id);
  }

  lines(): string[] {
    return this.entries.map(
      ({ atMs, who, text }) =>
        `${(atMs / 1000).toFixed(4).padStart(11)} s  ${who.padEnd(9)} ${this.readable(text)}`,
    );
  }
}

const ROLLOUT = /\br\d+\b/g;

/** The end of a transcript, without the lines that are only about rollouts which `message` does not name. */
export function excerpt(lines: readonly string[], message: string, linesMax: number): string[] {
  const named = new Set(message.match(ROLLOUT));
  const relevant = (line: string): boolean => line.match(ROLLOUT)?.some((name) => named.has(name)) ?? true;
  return (named.size > 0 ? lines.filter(relevant) : lines).slice(-linesMax);
}
