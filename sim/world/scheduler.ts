export interface Task {
  readonly order: number;
  /** Set it to null to cancel the task. */
  run: (() => void) | null;
  readonly gate: Gate | null;
}

/** Says whether a task that is due may run now. If not, the gate drops it or keeps it for later. */
export interface Gate {
  admits(task: Task): boolean;
}

/** Unhandled rejections are reported, and real I/O happens, only when the event loop gets a turn. */
const TURNS_BETWEEN_BREATHS = 512;
const BATCH_TASKS_MAX = 64;

/**
 * Virtual time. Promises stay native, and only tasks settle the ports' ones. Tasks run in the order of
 * (time, insertion), and all the promise callbacks that a turn sets off run before the next turn.
 */
export class Scheduler {
  nowMs = 0;
  tasksRun = 0;
  /** Tasks due within this long of a turn's first share the turn. Faster, and blurs time by as much. */
  batchMs = 0;
  private readonly heap: Task[] = [];
  /** When each task of the heap is due. Kept apart, so that sifting seldom has to touch a task. */
  private readonly times: number[] = [];
  private order = 0;

  constructor(private readonly onThrow: (error: unknown) => void) {}

  after(delayMs: number, run: () => void, gate: Gate | null = null): Task {
    const task = { order: this.order++, run, gate };
    const atMs = this.nowMs + (delayMs > 0 ? delayMs : 0);
    const { heap, times } = this;
    let at = heap.length;
    for (let parent = (at - 1) >> 1; at > 0 && atMs < times[parent]!; parent = (at - 1) >> 1) {
      heap[at] = heap[parent]!;
      times[at] = times[parent]!;
      at = parent;
    }
    heap[at] = task;
    times[at] = atMs;
    return task;
  }

  /** Runs until `done()`, which is asked after every turn, or for `limitMs`. Says whether it was done. */
  run(limitMs: number, done: () => boolean = () => false): Promise<boolean> {
    const deadlineMs = this.nowMs + limitMs;
    return new Promise((resolve) => {
      let turns = 0;
      // A tick that is queued from a microtask runs once no microtask is left, at less cost than setImmediate.
      const queueTurn = (): void => process.nextTick(turn);
      const settled = Promise.resolve();
      const turn = (): void => {
        if (done()) return void setImmediate(resolve, true);
        if (!this.fire(deadlineMs)) {
          this.nowMs = deadlineMs;
          return void setImmediate(resolve, false);
        }
        if (++turns % TURNS_BETWEEN_BREATHS === 0) setImmediate(turn);
        else void settled.then(queueTurn);
      };
      setImmediate(turn);
    });
  }

  private fire(deadlineMs: number): boolean {
    const limit = this.batchMs > 0 ? BATCH_TASKS_MAX : 1;
    let fired = 0;
    let untilMs = deadlineMs;
    while (fired < limit && this.heap.length > 0 && this.times[0]! <= untilMs) {
      const atMs = this.times[0]!;
      const task = this.pop();
      const { run } = task;
      if (!run) continue;
      this.nowMs = atMs;
      if (task.gate && !task.gate.admits(task)) continue;
      if (fired++ === 0) untilMs = Math.min(deadlineMs, atMs + this.batchMs);
      task.run = null;
      this.tasksRun++;
      try {
        run();
      } catch (error) {
        this.onThrow(error);
      }
    }
    return fired > 0;
  }

  private before(one: number, other: number): boolean {
    const { heap, times } = this;
    return (
      times[one]! < times[other]! || (times[one] === times[other] && heap[one]!.order < heap[other]!.order)
    );
  }

  private pop(): Task {
    const { heap, times } = this;
    const first = heap[0]!;
    const last = heap.length - 1;
    let at = 0;
    for (let child = 1; child < last; child = 2 * at + 1) {
      if (child + 1 < last && this.before(child + 1, child)) child++;
      if (!this.before(child, last)) break;
      heap[at] = heap[child]!;
      times[at] = times[child]!;
      at = child;
    }
    heap[at] = heap[last]!;
    times[at] = times[last]!;
    heap.pop();
    times.pop();
    return first;
  }
}
