import t from 'tap';
import { decode } from '../../actors/protocol/codec.js';
import { RecipeReader } from './recipes.js';

const base = { env: {}, user: 'root', workdir: '/' };
const source = (text: string) => ({ base, dockerfile: { file: 'Dockerfile', text: `FROM a\n${text}` } });

t.test('a refusal names its line, and the next source is read', async (t) => {
  const reader = new RecipeReader(600_000);
  await t.rejects(reader.read(source('FROB')), { code: 'invalid', message: /^Dockerfile:2/ });
  t.has(decode(await reader.read(source('USER b'))), { from: 'a', steps: [{ settings: { user: 'b' } }] });
});

t.test('a source that takes too long is refused', async (t) => {
  const slow = `ENV A=${'a'.repeat(200)}\nENV B=\${A#${'*a'.repeat(30)}b}`;
  await t.rejects(new RecipeReader(50).read(source(slow)), { code: 'invalid', message: /takes over 0.05 s/ });
});
