// The journals of calls as a released format wrote them. The sample is never regenerated: a new format adds its own.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { memoryContext } from '../testing/memory.js';
import { Links } from './links.js';
import { CallJournal, recordedForm, requireSame } from './records.js';

const messages = readFileSync(
  new URL('../../../actors/testing/samples/calls-format-1.txt', import.meta.url),
  'utf8',
)
  .trim()
  .split('\n')
  .map((line) => line.split(' '))
  .map(([sequence, key, data]) => ({ sequence: Number(sequence), key, data: Buffer.from(data, 'base64') }));
const program = {
  ...{
    language: 'c',
    code: 'int main() {}',
    files: { data: 'x'.repeat(5000) },
    returnFiles: ['out', 'absent'],
  },
  ...{ inputs: [{ stdin: '1', expected: '2' }], timeoutMs: 2000 },
};

t.test('a record in format 1 is found, and still equals its call', async (t) => {
  const context = memoryContext([...messages]);
  t.has(await new Links(context).page('default', 'run7/task42', 'box2', 0), { keys: ['grade'] });
  const record = await new CallJournal(context, 'default', 'grade').find();
  const [run] = record.outcome.runs;
  t.has(run, { exitCode: 3, matched: false, files: { absent: null } });
  t.strictSame([[...run.stdout], Buffer.from(run.files.out).toString()], [[97, 255], 'kept']);

  const compare = (changes: object) =>
    requireSame(record, 'run7/task42', recordedForm({ ...program, ...changes }));
  t.doesNotThrow(() => compare({}));
  t.doesNotThrow(() => compare({ code: Buffer.from(program.code), memoryMb: null }), 'text equals its bytes');
  t.throws(() => compare({ files: { data: 'y'.repeat(5000) } }), {
    code: 'diverged',
    message: /files\.data/,
  });
  t.throws(() => compare({ inputs: [...program.inputs, {}] }), { code: 'diverged', message: /inputs\.1/ });
  t.throws(() => compare({ timeoutMs: 1 }), { code: 'diverged', message: /timeoutMs +recorded +2000/ });
});

t.test('a large record names its blob, and one that was cut short is no record', async (t) => {
  const context = memoryContext([...messages]);
  await context.blobs.put({ blob: 'record', index: 0 }, Buffer.from('chunk'));
  const { data, sizeBytes } = await new CallJournal(context, 'default', 'large').chunk(0);
  t.strictSame([data.toString(), sizeBytes > 70_000], ['chunk', true]);
  t.equal(await new CallJournal(memoryContext(messages.slice(0, -1)), 'default', 'large').find(), null);
});
