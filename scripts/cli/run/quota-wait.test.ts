import t from 'tap';
import { errorData, errorFrom } from '../../../actors/protocol/errors.js';
import { QuotaWait } from './quota-wait.js';

const full = errorFrom({ ...errorData('quota', 'Full.'), retryable: true });

await t.test(
  'it waits for as long as a rollout of its own runs, and then only for its patience',
  async (t) => {
    const warnings: string[] = [];
    const quota = new QuotaWait((message) => warnings.push(message), 1);
    await quota.admit(async () => 'the first');
    let tries = 0;
    const refused = quota.admit(async () => {
      if (++tries === 10) quota.release();
      throw full;
    });
    await t.rejects(refused, { code: 'quota' });
    t.ok(tries >= 10);
    t.same(warnings, ['Rollouts are waiting for quota. Full.']);
  },
);
