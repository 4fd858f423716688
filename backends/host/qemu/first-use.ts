export type Say = (message: string) => void;

/** Set-up that is done once, when it is first needed. All who wait for it hear its progress. A failure is tried again. */
export class FirstUse<T> {
  /** Null until it is done. */
  value: T | null = null;
  #doing: Promise<T> | null = null;
  #latest: string | null = null;
  readonly #listeners = new Set<Say>();

  constructor(private readonly setUp: (say: Say) => Promise<T>) {}

  async get(say: Say = () => {}): Promise<T> {
    if (this.value !== null) return this.value;
    if (this.#doing && this.#latest !== null) say(this.#latest);
    this.#listeners.add(say);
    this.#doing ??= this.setUp((message) => {
      this.#latest = message;
      for (const listener of this.#listeners) listener(message);
    }).finally(() => (this.#doing = this.#latest = null));
    try {
      return (this.value = await this.#doing);
    } finally {
      this.#listeners.delete(say);
    }
  }
}
