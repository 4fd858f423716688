import t from 'tap';
import type { CommandRecord } from '../../command-record.js';
import { moveOf, observationOf } from './dialogue.js';

t.test('the first shell block is the command', async (t) => {
  const commands = [
    ['Look:\n```bash\nls\n```\nthen\n```bash\nrm a\n```', 'ls'],
    ['```\r\ncd /\r\nls\r\n```\r\n', 'cd /\nls'],
    ['Run this: ```SH\nls\n```', 'ls'],
    ['```python\nprint(1)\n```\n```bash\nls\n```', 'ls'],
    ['1. Write:\n   ```bash\n   cat <<E\n     a\n   E\n   ```', 'cat <<E\n  a\nE'],
    ['````bash\ncat <<E\n```\nE\n````', 'cat <<E\n```\nE'],
    ['<think>\n```bash\nrm a\n```\n</think>\n```bash\nls\n```', 'ls'],
  ];
  for (const [reply, command] of commands) t.strictSame(moveOf(reply, false), { kind: 'run', command });
});

t.test('a reply that cannot be run is corrected, and one with no block finishes', async (t) => {
  const corrected: [string, boolean, RegExp][] = [
    ['```bash\nrm -r /tmp', true, /cut off/],
    ['<think>\n```bash\nrm a\n```\n', true, /cut off/],
    ['I will', true, /cut off/],
    ['```bash\nls', false, /no complete shell code block/],
    ['```python\nprint(1)\n```', false, /no complete shell code block/],
    ['```bash\n\n```', false, /no complete shell code block/],
    ['```bash\na\0\n```', false, /NUL/],
    [`\`\`\`bash\n${'a'.repeat(2 ** 20)}\n\`\`\``, false, /too long/],
  ];
  for (const [reply, wasCut, advice] of corrected)
    t.match(moveOf(reply, wasCut), { kind: 'correct', advice });
  for (const reply of ['Done, with `ls`.', '']) t.strictSame(moveOf(reply, false), { kind: 'finish' });
});

t.test('what the model sees of a result is bounded, and holds no time', async (t) => {
  const seen = (fields: object) =>
    observationOf({ outcome: 'exited', exitCode: 0, ...fields } as CommandRecord);
  t.equal(seen({ stdout: 'a\n' }), 'Exit code 0. Output:\na\n');
  t.equal(
    seen({ outcome: 'timed-out', stdout: '', shellEnded: true }),
    'Timed out. The shell ended, and the next command gets a new one. No output.',
  );
  const half = '😀'.repeat(2000);
  t.equal(
    seen({ stdout: `${half}x${half}` }),
    `Exit code 0. Output:\n${half}\n[the middle of the output is left out]\n${half}`,
  );
});
