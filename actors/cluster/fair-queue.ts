/** Whose an item is, from the widest group to the narrowest: projects, then a job. No line is the start of another. */
export type Line = readonly string[];

/** Items of one line wait in the order of their arrival. At each level of the lines, the groups take turns. */
export class FairQueue<T> {
  size = 0;
  private readonly items = new Set<T>();
  /** A Map keeps the order of insertion, which is the order of turns. */
  private readonly groups = new Map<string, FairQueue<T>>();

  constructor(private readonly level = 0) {}

  push(line: Line, item: T): void {
    const name = line[this.level];
    this.size++;
    if (name === undefined) return void this.items.add(item);
    const group = this.groups.get(name) ?? new FairQueue<T>(this.level + 1);
    this.groups.set(name, group);
    group.push(line, item);
  }

  shift(): T | undefined {
    for (const item of this.items) {
      this.items.delete(item);
      this.size--;
      return item;
    }
    for (const [name, group] of this.groups) {
      const item = group.shift();
      this.groups.delete(name);
      if (group.size > 0) this.groups.set(name, group);
      this.size--;
      return item;
    }
    return undefined;
  }

  remove(line: Line, item: T): boolean {
    const name = line[this.level];
    const group = name === undefined ? undefined : this.groups.get(name);
    if (!(group ? group.remove(line, item) : this.items.delete(item))) return false;
    if (name !== undefined && group?.size === 0) this.groups.delete(name);
    this.size--;
    return true;
  }

  /** When the queue is full: the item that should give way to one more of `line`, if another group has far more. */
  victimFor(line: Line): T | undefined {
    const name = line[this.level];
    const own = name === undefined ? undefined : this.groups.get(name);
    const longest = this.longest();
    return longest && longest.size > (own?.size ?? 0) + 1 ? longest.victim() : own?.victimFor(line);
  }

  private victim(): T | undefined {
    return this.longest()?.victim() ?? this.items.values().next().value;
  }

  private longest(): FairQueue<T> | undefined {
    let longest: FairQueue<T> | undefined;
    for (const group of this.groups.values()) if (group.size > (longest?.size ?? 0)) longest = group;
    return longest;
  }
}
