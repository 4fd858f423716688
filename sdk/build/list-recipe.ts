// A build that is given as a list of steps.
import { z } from 'zod';
import { command } from '../../actors/protocol/actions.js';
import { check } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import { checkStep, destinationFrom, workdirFrom, type Recipe, type Settings, type Step } from './recipe.js';
import { locatedAt } from './refusal.js';

const user = field.user.nullish();
/** A step's kind is the first of these that it has as a field. */
const SHAPES = {
  run: z.strictObject({ run: command, user }),
  copy: z.strictObject({
    copy: z.union([field.path, z.array(field.path).min(1)], 'must be a path or an array of paths'),
    to: field.path,
    user,
    mode: field.count.max(0o7777).nullish(),
  }),
  env: z.strictObject({ env: field.env }),
  workdir: z.strictObject({ workdir: field.path }),
  user: z.strictObject({ user: field.user }),
};
type Given = z.infer<(typeof SHAPES)[keyof typeof SHAPES]>;

function checkGiven(given: object, place: string): Given {
  const shape = Object.entries(SHAPES).find(([kind]) => kind in given)?.[1];
  if (shape) return check(shape, given, place);
  throw failure('invalid', `Invalid ${place}: expected one of the fields ${Object.keys(SHAPES).join(', ')}.`);
}

function meaningOf(given: Given, settings: Settings): Pick<Step, 'text' | 'work' | 'settings'> {
  if ('run' in given) {
    const text = `RUN ${typeof given.run === 'string' ? given.run.replace(/\s+/g, ' ') : JSON.stringify(given.run)}`;
    return {
      text,
      settings,
      work: { kind: 'run', command: given.run, args: {}, user: given.user ?? settings.user },
    };
  }
  if ('copy' in given) {
    const patterns = [given.copy].flat();
    const work = {
      kind: 'copy',
      sources: patterns.map((pattern) => ({ pattern })),
      to: destinationFrom(settings, given.to),
      owner: given.user ?? null,
      mode: given.mode ?? null,
      unpacksArchives: false,
    } as const;
    return { text: `COPY ${patterns.join(' ')} ${given.to}`, settings, work };
  }
  if ('env' in given) {
    const text = ['ENV', ...Object.entries(given.env).map((entry) => entry.join('='))].join(' ');
    return { text, settings: { ...settings, env: { ...settings.env, ...given.env } }, work: null };
  }
  if ('workdir' in given) {
    const workdir = workdirFrom(settings, given.workdir);
    return {
      text: `WORKDIR ${given.workdir}`,
      settings: { ...settings, workdir },
      work: { kind: 'workdir' },
    };
  }
  return { text: `USER ${given.user}`, settings: { ...settings, user: given.user }, work: null };
}

export function listRecipe(from: string, list: readonly object[]): Recipe {
  const checked = list.map((given, index) => checkGiven(given, `steps[${index}]`));
  return {
    from,
    place: 'from',
    notes: [],
    stepsOn(base) {
      const steps: Step[] = [];
      for (const [index, given] of checked.entries()) {
        const place = `steps[${index}]`;
        try {
          steps.push(checkStep({ place, notes: [], ...meaningOf(given, steps.at(-1)?.settings ?? base) }));
        } catch (error) {
          throw locatedAt(place, error);
        }
      }
      return steps;
    },
  };
}
