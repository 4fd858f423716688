import t from 'tap';
import { roomForCopies } from './prefetch.js';

const GIB = 2 ** 30;
const roomGib = (total: number, free: number, held = 0) =>
  roomForCopies(total * GIB, free * GIB, held * GIB) / GIB;

t.test('copies take at most a quarter of the disk, and leave room', async (t) => {
  t.equal(roomGib(256, 200), 64);
  t.equal(roomGib(256, 50), 42, 'a large disk that is four fifths full still takes them');
  t.equal(roomGib(16, 6), 2, 'a small disk keeps a quarter free');
  t.equal(roomGib(256, 8, 5), 5, 'those that are there can be replaced');
});
