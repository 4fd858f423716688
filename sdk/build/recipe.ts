// What a Dockerfile and a list of steps both become: steps with nothing left to expand.
import { posix } from 'node:path';
import { command as commandField } from '../../actors/protocol/actions.js';
import { problemsOf } from '../../actors/protocol/check.js';
import { imageSettings } from '../../actors/protocol/images.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import type { Command } from '../client/types.js';
import { Refusal } from './refusal.js';

export type Settings = Omit<ResolvedImage, 'layers'>;

export interface Run {
  readonly kind: 'run';
  readonly command: Command;
  /** Variables of the build that the image does not keep. */
  readonly args: Readonly<Record<string, string>>;
  readonly user: string;
  /** A script with a "#!" line, to be written to the path that `command` names. */
  readonly script?: string;
  /** It gets no network, whatever the build has. */
  readonly offline?: true;
}

export type Source = { readonly pattern: string } | { readonly name: string; readonly text: string };

export interface Copy {
  readonly kind: 'copy';
  readonly sources: readonly Source[];
  /** Absolute. With a final slash, a folder. */
  readonly to: string;
  /** Null: root, and for what an archive holds, its own owners. */
  readonly owner: string | null;
  readonly mode: number | null;
  readonly unpacksArchives: boolean;
}

/** Makes the working folder if there is none. */
export interface MakeWorkdir {
  readonly kind: 'workdir';
}

export interface Step {
  readonly place: string;
  readonly text: string;
  /** Null if it changes no file. */
  readonly work: Run | Copy | MakeWorkdir | null;
  /** The image's, from this step on. */
  readonly settings: Settings;
  readonly notes: readonly string[];
  /** It runs again, and so does every step after it. */
  readonly skipsCache?: boolean;
}

export interface Recipe {
  readonly from: string;
  /** Where `from` was named. */
  readonly place: string;
  /** About the build as a whole. */
  readonly notes: readonly string[];
  stepsOn(base: Settings): Step[];
}

export function workdirFrom({ workdir }: Settings, path: string): string {
  return posix.resolve('/', workdir, path);
}

export function destinationFrom(settings: Settings, path: string): string {
  if (path === '') throw new Refusal('The destination is empty.');
  const resolved = workdirFrom(settings, path);
  return /(^|\/)\.{0,2}$/.test(path) ? posix.join(resolved, '/') : resolved;
}

/** Refuses now what a node would refuse when the step's turn came. */
export function checkStep(step: Step): Step {
  const { work, settings } = step;
  if (Object.hasOwn({ ...(work?.kind === 'run' && work.args), ...settings.env }, '__proto__'))
    throw new Refusal('A variable named "__proto__" cannot be stored.');
  const results = [imageSettings.safeParse(settings)];
  if (work?.kind === 'copy') results.push(imageSettings.safeParse({ user: work.owner, workdir: work.to }));
  if (work?.kind === 'run') results.push(imageSettings.safeParse({ env: { ...work.args, ...settings.env } }));
  const command = work?.kind === 'run' ? commandField.safeParse(work.command) : null;
  const error = results.find((result) => result.error)?.error ?? command?.error;
  if (error) throw new Refusal(`${problemsOf(error).join('; ')}.`);
  return step;
}
