import t from 'tap';
import { Commons } from '../projects/commons.js';
import { Tree } from '../projects/tree.js';
import { encode } from '../protocol/codec.js';
import { failure } from '../protocol/errors.js';
import { LIMITS } from '../protocol/limits.js';
import { memoryContext } from '../testing/memory.js';
import { handleCaller } from './callers.js';
import { Jobs } from './jobs.js';
import { newPlaces } from './places.js';

const projects = { tree: new Tree() };

/** Searches are answered only by `release`. `ask` gives how many of `count` the node took up. */
function nodeWith(places) {
  const held: (() => void)[] = [];
  const archive = { ask: () => new Promise<void>((answer) => held.push(answer)) };
  const parts = { context: { archive }, supervisor: { projects }, places };
  const replies: Promise<unknown>[] = [];
  return {
    ask(project: string, count: number): number {
      const before = held.length;
      for (let at = 0; at < count; at++)
        replies.push(handleCaller(parts, project, 'jobs', encode({}), null).catch(({ code }) => code));
      return held.length - before;
    },
    release() {
      for (const answer of held.splice(0)) answer();
      return Promise.all(replies.splice(0));
    },
  };
}

await t.test('a project gets half of the searches that are left, and the root all', async (t) => {
  const node = nodeWith(newPlaces());
  t.same([node.ask('a', 300), node.ask('b', 300), node.ask('default', 300)], [128, 64, 64]);
  t.same(new Set(await node.release()), new Set([undefined, 'unavailable']));
  t.equal(node.ask('b', 300), 128, 'the places come back');
});

await t.test('so it is with requests of any kind', async (t) => {
  const node = nodeWith({ ...newPlaces(), requests: new Commons(8, () => failure('unavailable', 'Full.')) });
  t.same([node.ask('a', 9), node.ask('b', 9), node.ask('c', 9)], [4, 2, 1]);
});

await t.test('and with work on images', async (t) => {
  const jobs = new Jobs(memoryContext(), projects);
  const begin = (project: string, at: number) =>
    jobs.follow(project, `${at}`, 0, () => new Promise(() => {}));
  await Promise.all(Array.from({ length: LIMITS.imageJobs / 2 }, (_, at) => begin('a', at)));
  await t.rejects(begin('a', -1), { code: 'overloaded' });
  t.match(await begin('b', 0), { status: 'pending' });
});
