// What a template's steps reach, with test hosts in a network namespace of this test's own.
import '../../testing/test-network.js';
import { randomUUID } from 'node:crypto';
import { Template } from 'e2b';
import t from 'tap';
import { startGateway } from '../../testing/test-gateway.js';
import { openScene } from '../network/testing/scene.js';

t.test('steps reach the internet through a node with --e2b-internet, and through no other', async (t) => {
  const { node: open } = await openScene(t, ['--e2b-internet']);
  await startGateway(t);
  const { E2B_API_URL: apiUrl, E2B_API_KEY: apiKey } = JSON.parse(await open.succeed(['env', '--json']));
  const name = `online-${randomUUID()}`;
  const template = Template().fromBaseImage().runCmd(`curl -fsS other.test:8080/held # ${name}`);
  await t.rejects(Template.build(template, name), { message: /Could not resolve host/ });
  t.has(await Template.build(template, name, { apiUrl, apiKey }), { templateId: name });
  const { images } = await open.connect();
  for (const image of [`e2b/${name}`, `e2b/${name}:default`]) await images.remove(image);
});
