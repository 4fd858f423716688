/** A growing list of 32-bit integers outside the heap, where the garbage collector never walks. */
export class Column {
  length = 0;
  private values = new Int32Array(16);

  push(value: number): number {
    if (this.length === this.values.length) {
      const larger = new Int32Array(this.length * 2);
      larger.set(this.values);
      this.values = larger;
    }
    this.values[this.length] = value;
    return this.length++;
  }

  get(at: number): number {
    return this.values[at]!;
  }

  set(at: number, value: number): void {
    this.values[at] = value;
  }

  toArray(): Int32Array {
    return this.values.slice(0, this.length);
  }
}
