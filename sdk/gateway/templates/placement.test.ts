import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { pack } from 'tar-stream';
import { recordsOfArchive } from './placement.js';

async function archiveOf(names: string[]): Promise<Buffer> {
  const archive = pack();
  for (const name of names) archive.entry({ name, type: name.endsWith('/') ? 'directory' : 'file' }, '');
  archive.finalize();
  return buffer(archive);
}

/** Each record's kind and path. */
async function placed(source: string, to: string, archive: Buffer): Promise<string[]> {
  const found: string[] = [];
  for await (const record of recordsOfArchive(() => Readable.from([archive]), { source, to, mode: null })) {
    const [head, rest] = record.toString().split('\n');
    if (head !== 'end') found.push(`${head[0]} ${rest.slice(0, Number(head.split(' ')[5]))}`);
  }
  return found;
}

t.test("members land where Docker's COPY would put them", async (t) => {
  const cases: [source: string, to: string, names: string[], records: string[]][] = [
    ['a/b', '/x', ['a/b'], ['F /x']],
    ['./a/b', '/x/', ['a/b'], ['D /x', 'f /x/b']],
    ['a/', '/x', ['a/', 'a/b/', 'a/b/c'], ['D /x', 'd /x/b', 'f /x/b/c']],
    ['a', '/x', ['a/'], ['D /x']],
    ['.', '/x/', ['./', 'dev/', 'dev/c'], ['D /x', 'd /x/dev', 'f /x/dev/c']],
    ['a/*', '/x', ['a/b', 'a/c/', 'a/c/d'], ['D /x', 'f /x/b', 'f /x/d']],
    ['a/**/*.py', '/x', ['a/b.py', 'a/c/d.py'], ['D /x', 'f /x/b.py', 'f /x/c/d.py']],
    ['.', '/x', ['../../etc/passwd'], ['D /x', 'f /x/etc/passwd']],
  ];
  for (const [source, to, names, records] of cases)
    t.strictSame(await placed(source, to, await archiveOf(names)), records, source);
});

t.test('an archive that is cut short is refused', async (t) => {
  const cut = (await archiveOf(['a', 'b'])).subarray(0, 700);
  await t.rejects(placed('.', '/x', cut), { message: /Cannot unpack/ });
});
