import { join } from 'node:path';
import t from 'tap';
import { publicData, readLines } from '../../testing/task-files.js';
import { TestNode } from '../../testing/test-node.js';

const node = new TestNode(t);

for (const [file, status] of [
  ['humaneval.jsonl', 'passed'],
  ['humaneval-unsolved.jsonl', 'failed'],
]) {
  const { path, skip } = publicData(file);
  t.test(`${file}: all 164 have ${status}`, { skip }, async (t) => {
    await node.succeed(['run', path, '--job', status, '--out', 'results.jsonl']);
    const results = readLines(join(node.folder, 'results.jsonl'));
    t.equal(results.length, 164);
    t.strictSame(
      results.map((result) => [result.name, result.status, result.verify?.outcome, result.error]),
      readLines(path).map(({ name }) => [name, status, 'exited', null]),
    );
  });
}
