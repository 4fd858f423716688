import type { Test } from 'tap';
import { runNode } from './command.js';
import { PLANTED_BUGS } from './planted-bugs.js';

/** Any change to the actors shifts what a seed does, so the search may go far beyond the usual few seeds. */
const SEEDS_MAX = 1000;

const PLANT = new URL('plant.js', import.meta.url);
export const withBug = (name: string): NodeJS.ProcessEnv => ({
  NODE_OPTIONS: `--import ${PLANT.href}`,
  PLANTED_BUG: name,
});

const NAMES = Object.keys(PLANTED_BUGS);
/** The rest are left to the long tests. */
export const FIRST_BUGS = NAMES.slice(0, 10);
export const FURTHER_BUGS = NAMES.slice(FIRST_BUGS.length);

export async function catchBugs(t: Test, names: readonly string[]): Promise<void> {
  for (const name of names) {
    const { caughtBy, scripts } = PLANTED_BUGS[name];
    await t.test(`${name}: caught by ${caughtBy}`, async (t) => {
      if (scripts) {
        const ran = await runNode(scripts, [], withBug(name));
        return void t.match(ran, { code: 1, stdout: `"check": "${caughtBy}"` });
      }
      const { code, stdout, stderr } = await runNode('sim/testing/hunt.js', [name, String(SEEDS_MAX)]);
      t.equal(code, 0, stderr);
      const found = JSON.parse(stdout).at(-1);
      t.equal(found?.check, caughtBy, `seed ${found?.seed}: ${found?.message}`);
    });
  }
}
