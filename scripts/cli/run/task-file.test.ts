import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import t from 'tap';
import { hasCode } from '../../../actors/protocol/errors.js';
import { parseTasks, sandboxName, TASK_FIELDS, trialName, trialsOf } from './task-file.js';

const TASKS = [
  { name: 'é "1", ]}', files: { '/a': 'x\r\ny\\', '/b': { base64: '/wA=' } }, steps: ['echo 😀\u2028'] },
  { name: 'two', memoryMb: 64, verify: ['test', '-e', '/'], labels: { name: 'a' } },
];
const CLEAN = TASKS.map((task) => `${JSON.stringify(task)}\n`).join('');
const parse = (input: string | Buffer) => parseTasks(Buffer.from(input), 'tasks.jsonl', 'job');
const utf16 = (text: string) => Buffer.from(text, 'utf16le');

t.test('every way to save a file gives the same tasks', async (t) => {
  const forms = {
    clean: CLEAN,
    'no last newline': CLEAN.trimEnd(),
    BOM: `\ufeff${CLEAN}`,
    'two files with a BOM, joined': CLEAN.replace(/(^|\n)\{/g, '$1\ufeff{'),
    CRLF: CLEAN.replaceAll('\n', '\r\n'),
    CR: CLEAN.replaceAll('\n', '\r'),
    'blank lines': `\n \t\n${CLEAN.replaceAll('\n', '\n\n')}`,
    'UTF-16LE': utf16(`\ufeff${CLEAN}`),
    'UTF-16BE': utf16(`\ufeff${CLEAN}`).swap16(),
    'UTF-16LE without a BOM': utf16(CLEAN),
    'UTF-16BE without a BOM': utf16(CLEAN).swap16(),
    array: JSON.stringify(TASKS),
    'indented array in UTF-16 with CRLF': utf16(
      `\ufeff${JSON.stringify(TASKS, null, 2).replaceAll('\n', '\r\n')}`,
    ),
    'indented objects': TASKS.map((task) => JSON.stringify(task, null, 2)).join('\n'),
  };
  for (const [form, input] of Object.entries(forms)) t.strictSame(parse(input), TASKS, form);
});

t.test('a refusal names the line and the field', async (t) => {
  const refusals: [string | Buffer, RegExp][] = [
    ['', /has no tasks/],
    ['[]', /has no tasks/],
    ['{"name":"a"}\n\n{"name":"a"}', /line 3: "name": "a" is a duplicate of line 1/],
    ['[\n {"name":"a"},\n\n {\n"name":"b",\n"cpus":"2"}\n]', /line 4: "cpus": expected number/],
    ['[\n {"name":"a"},\n {"name":b}\n]', /line 3: this is not JSON/],
    ['[\n {"name":"a"},\n', /line 2: the array has no closing/],
    ['{"name":"a"}\r\n{"name":"b"', /line 2: this is not JSON/],
    ['{"name":"a"}\n7', /line 2: a task must be an object/],
    ['{"steps":[]}', /line 1: "name": is required/],
    ['{"name":"a","verfiy":"x"}', /unknown field "verfiy". Did you mean "verify"\?/],
    ['{"name":"a","verify_files":{}}', /Did you mean "verifyFiles"\?/],
    ['{"name":"a","timeout":1}', /Did you mean "timeoutMs"\?/],
    ['{"name":"a","memory":1}', /Did you mean "memoryMb"\?/],
    ['{"name":"a","step":[]}', /Did you mean "steps"\?/],
    ['{"task_id":"a"}', /Did you mean "name"\?/],
    ['{"name":"a","remarks":"x"}', /unknown field "remarks". Your own data/],
    ['{"name":"a","steps":"ls"}', /"steps": must be an array/],
    ['{"name":"a","steps":["ls",3]}', /"steps.1": expected string/],
    ['{"name":"a","steps":["\\u0000"]}', /"steps.0": must not contain a NUL/],
    ['{"name":"a","verify":"false","verify":"true"}', /"verify" is given twice/],
    ['{"name":"a","files":{"/a":"1","\\/a":"2"}}', /"\/a" is given twice/],
    ['{"name":"a","env":{"__proto__":"1"}}', /"__proto__" is not allowed/],
    ['{"name":"a","files":{"/a":{"base64":"a$b="}}}', /"files.\/a.base64": is not valid base64/],
    ['{"name":"a","files":{"/a":{"base64":"QQ==QQ=="}}}', /is not valid base64/],
    ['{"name":"a","files":{"/a":{"base64":"QUJDR"}}}', /is not valid base64/],
    ['{"name":"a","files":{"/a":7}}', /"files.\/a": must be text or/],
    ['{"name":"a","verify":" "}', /"verify": is empty/],
    ['{"name":"a","verifyFiles":{"/a":""}}', /"verifyFiles": there is no "verify"/],
    ['{"name":"a","labels":{"job":"other"}}', /"labels.job"/],
    [`{"name":"${'a'.repeat(1022)}"}`, /"name": with the job's/],
    [Buffer.from('{"name":"a"}\n{"name":"\xe9"}', 'latin1'), /line 2: this is not utf-8 text/],
    ['x\n'.repeat(25), /25 problems.*line 20: .*and 5 more$/s],
  ];
  for (const [input, message] of refusals)
    t.throws(() => parse(input), { code: 'invalid', message }, message.source);
});

t.test('base64 may be wrapped or unpadded, and null is absent', async (t) => {
  const task = { name: 'a', files: { '/a': { base64: 'QU\nJD\nRA' } }, verify: null, steps: null };
  t.strictSame(parse(JSON.stringify(task)), [task]);
});

t.test('a damaged file is read or refused, and never crashes the reader', async (t) => {
  const damage = fc.array(fc.tuple(fc.nat(CLEAN.length), fc.constantFrom(...'{}[]",:\\\n\0', '')), {
    maxLength: 4,
  });
  const property = fc.property(
    fc.constantFrom(CLEAN, JSON.stringify(TASKS, null, 1)),
    damage,
    (text, edits) => {
      try {
        return parse(edits.reduce((s, [at, put]) => s.slice(0, at) + put + s.slice(at + 1), text)).length > 0;
      } catch (error) {
        return hasCode(error, 'invalid');
      }
    },
  );
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 1000 }));
});

t.test('two jobs never share a sandbox', async (t) => {
  t.equal(sandboxName('run7', 'a/b'), 'run7/a/b');
  t.equal(new Set([sandboxName('a', 'b/c'), sandboxName('a/b', 'c'), sandboxName('a%2Fb', 'c')]).size, 3);
});

t.test('the manual has every field', async (t) => {
  const manual = readFileSync(new URL('../../../../docs/task-files.md', import.meta.url), 'utf8');
  t.strictSame(
    TASK_FIELDS.filter((name) => !manual.includes(`\`${name}\``)),
    [],
  );
});

t.test('a prompt is sampled under names of its own', async (t) => {
  const trials = (...tasks: object[]) =>
    trialsOf(parseTasks(Buffer.from(JSON.stringify(tasks)), 'f', 'j'), 'j', 2);
  t.strictSame(trials({ name: 'a', prompt: 'p' }, { name: 'b' }).map(trialName), ['a/0', 'a/1', 'b']);
  t.throws(() => trials({ name: 'a', prompt: 'p' }, { name: 'a/1' }), /"a\/1" is the name of another task/);
  t.throws(() => trials({ name: 'a'.repeat(1022), prompt: 'p' }), /is over 1024 characters/);
  t.throws(() => trials({ name: 'a', prompt: ' ' }), /"prompt": is empty/);
  t.throws(() => trials({ name: 'a', prompt: [] }), /"prompt": must be text/);
});
