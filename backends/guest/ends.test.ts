import { constants } from 'node:os';
import t from 'tap';
import { errorOf } from './ends.js';

t.test("a node that is out of process ids is not the workload's fault", async (t) => {
  const spec = { image: { workdir: '/' } };
  for (const work of [{ kind: 'exec' }, { kind: 'read', path: '/x' }]) {
    const blame = (errno) => errorOf({ failure: 'no-process', errno }, 1, work, spec).blame;
    t.same([blame(constants.errno.EAGAIN), blame(constants.errno.ESRCH)], ['platform', 'workload']);
  }
});
