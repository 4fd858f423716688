import t from 'tap';
import { BUCKET, startS3 } from './s3-server.js';

t.test('objects that come and go side by side in one folder are whole', async (t) => {
  const server = await startS3(t.testdir());
  t.teardown(() => server.stop());
  const comeAndGo = async (name: string): Promise<string> => {
    const url = `http://127.0.0.1:${server.port}/${BUCKET}/layers/${name}`;
    await (await fetch(url, { method: 'PUT', body: `<${name}>` })).text();
    const text = await (await fetch(url, { headers: { range: 'bytes=1-999' } })).text();
    return `${text} ${(await fetch(url, { method: 'DELETE' })).status}`;
  };
  const worker = async (name: string): Promise<string[]> => {
    const answers = new Set<string>();
    for (let round = 0; round < 30; round++) answers.add(await comeAndGo(name));
    return [...answers];
  };
  t.same(await Promise.all(['a', 'b'].map(worker)), [['a> 204'], ['b> 204']]);
});
