export interface Task {
  readonly atMs: number;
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

function before(one: Task, other: Task): boolean {
  return one.atMs < other.atMs || (one.atMs === other.atMs && one.order < other.order);
}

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
  private order = 0;

  constructor(private readonly onThrow: (error: unknown) => void) {}

  after(delayMs: number, run: () => void, gate: Gate | null = null): Task {
    const task = { atMs: this.nowMs + (delayMs > 0 ? delayMs : 0), order: this.order++, run, gate };
    const { heap } = this;
    let at = heap.length;
    while (at > 0) {
      const parent = (at - 1) >> 1;
      if (!before(task, heap[parent]!)) break;
      heap[at] = heap[parent]!;
      at = parent;
    }
    heap[at] = task;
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
    while (fired < limit && this.heap.length > 0 && this.heap[0]!.atMs <= untilMs) {
      const task = this.pop();
      const { run } = task;
      if (!run) continue;
      this.nowMs = task.atMs;
      if (task.gate && !task.gate.admits(task)) continue;
      if (fired++ === 0) untilMs = Math.min(deadlineMs, task.atMs + this.batchMs);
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

  private pop(): Task {
    const { heap } = this;
    const first = heap[0]!;
    const last = heap.pop()!;
    const size = heap.length;
    if (size === 0) return first;
    let at = 0;
    for (let child = 1; child < size; child = 2 * at + 1) {
      if (child + 1 < size && before(heap[child + 1]!, heap[child]!)) child++;
      if (!before(heap[child]!, last)) break;
      heap[at] = heap[child]!;
      at = child;
    }
    heap[at] = last;
    return first;
  }
}
