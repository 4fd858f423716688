/** What the simulator checks. */
export const CHECKS = {
  'at-most-once': 'A step is accepted, begun and finished at most once in its sandbox.',
  'journal-first': 'Nothing is done, answered or forgotten before its event is stored.',
  'true-result': 'What is recorded, and what every worker is given, is what really happened.',
  fencing: 'A worker that was replaced changes nothing.',
  divergence: 'A changed request is refused as diverged, and no other request is.',
  'just-end': 'A sandbox ends, or is removed, only for a cause that really occurred.',
  blame: 'Every error that a caller sees has a cause, and blames whoever caused it.',
  'sound-journal': 'A journal has no gap or repeat, one live attempt, and loses nothing that is live.',
  'same-result': 'A command ends as it would with room to spare and no pause, or with a platform error.',
  'stopped-clocks': 'Time spent paused or held counts toward no idle time or lifetime.',
  'true-pause': 'A sandbox is frozen once a pause is answered, and only because of one.',
  'just-reclaim': 'Each reclaim, hold and eviction is an event with a reason, under a real shortage.',
  'true-snapshot': 'A snapshot holds every step that ended before it, and none that came after it.',
  'whole-fork': 'No child of a failed fork stays alive, and no child of a whole one is given up.',
  inheritance: 'A child has the files, settings and labels of its parent.',
  'kept-layers': 'No layer is ever missing that a name, a sandbox or a kept trajectory needs.',
  secrecy: 'No secret reaches the store or a result.',
  bounds: 'No node holds more sandboxes than it may.',
  quota: 'No project holds, creates or hands on more than its quota.',
  'port-contract': 'The daemon keeps to the contracts of its ports.',
  'no-crash': 'The code throws nothing that it does not handle.',
  liveness: 'Once faults stop, every request settles and every rollout ends.',
  'no-leak':
    'In the end no sandbox, admission, blob, held quota, needless layer or overdue trajectory is left.',
} as const;
export type Check = keyof typeof CHECKS;

export interface Violation {
  readonly check: Check;
  readonly atMs: number;
  readonly message: string;
}

const VIOLATIONS_KEPT = 20;

export class Verdict {
  readonly violations: Violation[] = [];

  constructor(private readonly nowMs: () => number) {}

  violate(check: Check, message: string): void {
    if (this.violations.length < VIOLATIONS_KEPT) {
      this.violations.push({ check, atMs: Math.round(this.nowMs()), message });
    }
  }

  threw(error: unknown): void {
    const text = error instanceof Error ? (error.stack ?? error.message) : String(error);
    this.violate('no-crash', text.split('\n').slice(0, 6).join('\n'));
  }
}
