// Made-up rollouts of a coding task, the same in every run.
import { sha256 } from '../../actors/protocol/codec.js';
import { errorData } from '../../actors/protocol/errors.js';
import type { SandboxEvent } from '../../actors/protocol/events.js';
import { specOf } from '../../actors/sandbox/defaults.js';

export const STEPS = 10;
/** One rollout in `RARE_EVERY` runs it. */
export const RARE_TEXT = 'cat /task/tests/expected';
const RARE_EVERY = 5000;
const TIMEOUT_EVERY = 100;
const GROUP_SIZE = 8;
const JOB_SIZE = 2000;

const spec = specOf({}, { layers: [], env: {}, user: 'root', workdir: '/' });

function commandAndOutput(number: number, step: number): [string, string] {
  const words = sha256(`${number} ${step}`).match(/.{8}/g)!;
  const lines = (line: (word: string) => string): string => `${words.map(line).join('\n')}\n`;
  if (step === 2 && number % RARE_EVERY === 0) return [RARE_TEXT, lines((word) => word)];
  if (step % 3 === 0)
    return [`cat /task/src/${words[0]}.py`, lines((word) => `    value_${word} = parse(row)`)];
  if (step % 3 === 1)
    return ['python3 -m pytest tests/', lines((word) => `tests/test_${word}.py::test_it PASSED`)];
  return [`grep -rn ${words[1]} /task/src`, lines((word) => `/task/src/${word}.py:12: return result`)];
}

function stepEvents(number: number, step: number): SandboxEvent[] {
  const [command, output] = commandAndOutput(number, step);
  const timedOut = step === STEPS && number % TIMEOUT_EVERY === 0;
  const action = { kind: 'shell', command } as const;
  return [
    { type: 'step-accepted', number: step, position: step, key: null, caller: 'bench', action },
    {
      type: 'step-finished',
      number: step,
      result: {
        kind: 'command',
        outcome: timedOut ? 'timed-out' : 'exited',
        exitCode: timedOut ? null : 0,
        signal: timedOut ? 'SIGKILL' : null,
        stdout: Buffer.from(output),
        stderr: Buffer.alloc(0),
        stdoutSizeBytes: output.length,
        stderrSizeBytes: 0,
        truncated: false,
        shellEnded: false,
        durationMs: 20,
        cpuMs: 10,
        cpuWaitMs: 0,
      },
    },
  ];
}

export function madeUpRollout(number: number): { name: string; events: SandboxEvent[] } {
  const labels = {
    job: `job-${Math.floor(number / JOB_SIZE)}`,
    group: `group-${Math.floor(number / GROUP_SIZE)}`,
  };
  const name = `${labels.job}/${labels.group}/${number % GROUP_SIZE}`;
  const who = { node: 'bench', token: 'bench', caller: 'bench' };
  return {
    name,
    events: [
      {
        type: 'created',
        name,
        id: `s${number}`,
        attempt: 1,
        ...who,
        options: {},
        spec,
        labels,
        secretNames: [],
      },
      { type: 'ready', incarnation: 1 },
      ...Array.from({ length: STEPS }, (_, index) => stepEvents(number, index + 1)).flat(),
      { type: 'ended', reason: 'stopped', error: errorData('stopped', 'It was stopped.') },
      { type: 'annotated', values: { reward: number % 2 } },
    ],
  };
}
