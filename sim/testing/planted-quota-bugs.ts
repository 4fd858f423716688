// Bugs in the keeping of quotas that the simulator must find.
import { ProjectJournal } from '../../actors/projects/journal.js';
import { Meter } from '../../actors/projects/meter.js';
import { Account, Tree } from '../../actors/projects/tree.js';
import type { Plan } from '../chaos/plan.js';
import { patch, type PlantedBug } from './patch.js';

const showsIn = (plan: Plan): boolean => plan.tenants === true;

export const QUOTA_BUGS: Record<string, PlantedBug> = {
  'a claim that loses a race is granted all the same': {
    caughtBy: 'quota',
    showsIn,
    plant: () =>
      patch(ProjectJournal, 'turn', async (_journal, turn, batch) => {
        const answers: (() => void)[] = [];
        const noted = batch.map(
          ({ decide, reject }: { decide: (draft: object) => () => void; reject: unknown }) => ({
            reject,
            decide: (draft: object) => answers[answers.push(decide({ ...draft, onLoss() {} })) - 1],
          }),
        );
        const answered = await turn(noted);
        for (const answer of answers) answer();
        return answered;
      }),
  },
  'a restarted daemon forgets what its sandboxes hold': {
    caughtBy: 'quota',
    showsIn,
    plant: () => patch(Meter, 'adopt', (_meter, _adopt, hold) => ({ ...hold, project: 'default' })),
  },
  'a quota that is handed on is kept too': {
    caughtBy: 'quota',
    showsIn,
    plant: () => patch(Account, 'takes', (account, _takes, resource) => account.committed[resource]),
  },
  'quota that a crash leaves held is never given back': {
    caughtBy: 'no-leak',
    showsIn,
    plant: () => patch(Tree, 'sharesOf', () => []),
  },
};
