// E2B's description of a build, as a recipe for our builder.
import { z } from 'zod';
import * as field from '../../../actors/protocol/fields.js';
import { registryCredentials } from '../../../actors/protocol/images.js';
import { BUILD_LIMITS } from '../../build/limits.js';
import {
  checkStep,
  destinationFrom,
  workdirFrom,
  type Copy,
  type Recipe,
  type Settings,
  type Step,
} from '../../build/recipe.js';
import { locatedAt, Refusal } from '../../build/refusal.js';
import { expandHeredoc } from '../../build/words.js';
import { loginShell } from './start.js';

const COMMAND_BYTES = 16 << 10;

export const filesHash = z.string().regex(/^[0-9a-f]{1,128}$/, 'must be a hash in lower-case hex');

const givenStep = z.object({
  type: z.enum(['RUN', 'COPY', 'ENV', 'WORKDIR', 'USER']),
  args: z.array(z.string()).min(1),
  filesHash: filesHash.nullish(),
  force: z.boolean().nullish(),
});
type GivenStep = z.infer<typeof givenStep>;

export const buildRequest = z
  .object({
    fromImage: field.name.nullish(),
    fromTemplate: field.name.nullish(),
    fromImageRegistry: z
      .object({
        type: z.literal(
          'registry',
          'must be "registry": give a user name and a password, also for AWS and GCP',
        ),
        ...registryCredentials.shape,
      })
      .nullish(),
    steps: z.array(givenStep).max(BUILD_LIMITS.steps).default([]),
    startCmd: field.systemText(COMMAND_BYTES).nullish(),
    readyCmd: field.systemText(COMMAND_BYTES).nullish(),
    force: z.boolean().nullish(),
  })
  .refine(
    ({ fromImage, fromTemplate }) => !fromImage !== !fromTemplate,
    'give "fromImage" or "fromTemplate"',
  );
export type BuildRequest = z.infer<typeof buildRequest>;

export interface UploadedCopy extends Copy {
  readonly filesHash: string;
  /** The path or pattern by which the client chose the files. */
  readonly source: string;
}

/** E2B's clients take these for granted in every template. */
const USUAL = { user: 'user', workdir: '/home/user' };

const ADD_USER = `
id "$1" >/dev/null 2>&1 && exit
if command -v useradd >/dev/null; then useradd -m -s /bin/bash -- "$1"; else adduser -D -s /bin/bash -- "$1"; fi || exit
if [ "$1" = user ] && [ -d /etc/sudoers.d ]; then echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/user; fi`;

function addUser(name: string): Step['work'] {
  if (/^(root|\d+)$|:/.test(name)) return null;
  return { kind: 'run', command: ['/bin/sh', '-c', ADD_USER, 'sh', name], args: {}, user: 'root' };
}

function copyOf(
  { args, filesHash }: GivenStep,
  settings: Settings,
  expanded: (text: string) => string,
): UploadedCopy {
  const [source = '', to = '', owner, mode] = args;
  if (!filesHash) throw new Refusal('COPY needs "filesHash".');
  if (mode && !/^[0-7]{1,4}$/.test(mode)) throw new Refusal('The mode of COPY must be octal, such as 0755.');
  return {
    ...{ kind: 'copy', sources: [], unpacksArchives: false, filesHash, source },
    to: destinationFrom(settings, expanded(to)),
    owner: owner ? expanded(owner) : settings.user,
    mode: mode ? parseInt(mode, 8) : null,
  };
}

function meaningOf(step: GivenStep, settings: Settings): Pick<Step, 'work' | 'settings'> {
  // The client has removed a Dockerfile's quotes, and has left its variables to us.
  const expanded = (text: string): string => expandHeredoc(text, new Map(Object.entries(settings.env)));
  const { args } = step;
  const [first = '', second] = args;
  switch (step.type) {
    case 'RUN':
      return {
        settings,
        work: {
          kind: 'run',
          command: loginShell(first, settings.env),
          args: {},
          user: second || settings.user,
        },
      };
    case 'COPY':
      return { settings, work: copyOf(step, settings, expanded) };
    case 'WORKDIR':
      return {
        settings: { ...settings, workdir: workdirFrom(settings, expanded(first)) },
        work: { kind: 'workdir' },
      };
    case 'USER': {
      const user = expanded(first);
      return { settings: { ...settings, user }, work: user === USUAL.user ? null : addUser(user) };
    }
    case 'ENV': {
      if (args.length % 2 !== 0) throw new Refusal('ENV needs a value for each name.');
      const pairs = args.flatMap((name, at) =>
        at % 2 ? [] : [[name, expanded(args[at + 1] ?? '')] as const],
      );
      return {
        settings: { ...settings, env: { ...settings.env, ...Object.fromEntries(pairs) } },
        work: null,
      };
    }
  }
}

function preparation(base: Settings): Step[] {
  const about = { place: 'base', notes: [] };
  return [
    { ...about, text: `USER ${USUAL.user}`, work: addUser(USUAL.user), settings: { ...base, workdir: '/' } },
    {
      ...about,
      text: `WORKDIR ${USUAL.workdir}`,
      work: { kind: 'workdir' },
      settings: { ...base, ...USUAL },
    },
  ];
}

/** A step's place is "step N", from 1. A template that is built upon has been prepared already. */
export function recipeOf(request: BuildRequest, from: string, isTemplate: boolean): Recipe {
  return {
    ...{ from, place: 'base', notes: [] },
    stepsOn(base) {
      const steps = isTemplate ? [] : preparation(base);
      for (const [index, given] of request.steps.entries()) {
        const place = `step ${index + 1}`;
        const text = `${given.type} ${given.args.join(' ').replace(/\s+/g, ' ').trim()}`;
        try {
          const meaning = meaningOf(given, steps.at(-1)?.settings ?? base);
          steps.push(checkStep({ place, text, notes: [], skipsCache: given.force === true, ...meaning }));
        } catch (error) {
          throw locatedAt(place, error);
        }
      }
      return steps;
    },
  };
}
