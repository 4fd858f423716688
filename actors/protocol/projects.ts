// Projects and their quotas, on the wire.
import { z } from 'zod';
import { sha256 } from './codec.js';
import * as field from './fields.js';
import { DEFAULTS, LIMITS } from './limits.js';
import { networkFields } from './network.js';
import { ID_PATTERN } from './subjects.js';

/** Every other project is below this one. It has no record and no quota. */
export const ROOT_PROJECT = DEFAULTS.project;

export const PROJECT_LIMITS = {
  nameChars: 256,
  /** Levels below the root. */
  depth: 8,
  /** Projects below one child of the root. */
  perTree: 10_000,
  total: 50_000,
  /** All the entries of one project's `allow` together. */
  allowChars: 1024,
} as const;

const AMOUNT_MAX = 1e9;
const whole = z.int().min(0).max(AMOUNT_MAX).nullish();
const fraction = z
  .number()
  .min(0)
  .max(AMOUNT_MAX)
  .refine((value) => value === 0 || value >= 0.001, 'must be 0 or at least 0.001')
  .nullish();

/** A project with no limit of some kind shares that of the nearest project above it which has one. */
export const quota = z.strictObject({
  sandboxes: whole,
  cpus: fraction,
  memoryMb: whole,
  creationsPerSecond: fraction,
  /** At any depth below. */
  subProjects: whole,
});
export type Quota = z.infer<typeof quota>;
export type Resource = keyof Quota;
export const RESOURCES = quota.keyof().options;
export type Amounts<T = number> = Record<Resource, T>;

/** The most that a project's sandboxes may be allowed, in the words of `network.allow`. */
export const reach = networkFields.allow.refine(
  (entries) => entries.join().length <= PROJECT_LIMITS.allowChars,
  `must have at most ${PROJECT_LIMITS.allowChars} characters in all. A service stands for many hosts`,
);

export interface ProjectInfo {
  /** For `connect({ project })` and subjects. */
  readonly id: string;
  readonly name: string;
  /** Null for the root. */
  readonly parent: string | null;
  /** Tells it from an earlier project of the same id. Null if it has no record, as the root has none. */
  readonly uid: string | null;
  readonly createdAtMs: number | null;
  readonly expiresAtMs: number | null;
  /** It is being deleted. */
  readonly closing: boolean;
  readonly quota: Readonly<Amounts<number | null>>;
  /** The most network that its sandboxes may have. Null: whatever the projects above it may give. */
  readonly allow: readonly string[] | null;
  /** By it and all below it. Sandboxes are counted only under a quota, and are null elsewhere. */
  readonly used: Readonly<Record<Exclude<Resource, 'creationsPerSecond'>, number | null>>;
  /** What it could still use or hand on, by its own quota and those above. Null: nothing limits it. */
  readonly available: Readonly<Amounts<number | null>>;
}

const DERIVED_ID = /--[0-9a-f]{24}$/;

/** Such a project exists only while it has a record. Any other id is a child of the root, recorded or not. */
export function isDerivedId(id: string): boolean {
  return DERIVED_ID.test(id);
}

/** Names are a parent's own: no project can take, or probe for, an id outside its subtree. */
export function projectIdOf(parent: string, name: string): string {
  if (parent === ROOT_PROJECT && name !== ROOT_PROJECT && ID_PATTERN.test(name) && !isDerivedId(name))
    return name;
  const words = name.match(/[A-Za-z0-9]+/g) ?? ['project'];
  return `${words.join('-').slice(0, 24).replace(/-$/, '')}--${sha256(`${parent} ${name}`).slice(0, 24)}`;
}

/** Absent: the subject's project. */
const within = field.id.nullish();

export const PROJECT_REQUESTS = {
  'project-create': z.strictObject({
    name: field.text.min(1).max(PROJECT_LIMITS.nameChars),
    parent: within,
    quota: quota.nullish(),
    allow: reach.nullish(),
    expiresInMs: field.durationMs.nullish(),
  }),
  'project-get': z.strictObject({ id: within }),
  'project-list': z.strictObject({
    parent: within,
    recursive: z.boolean().nullish(),
    after: field.id.nullish(),
    limit: field.count.min(1).max(LIMITS.pageRows).nullish(),
  }),
  /** What is absent stays. `lift` names the limits to remove. */
  'project-update': z.strictObject({
    id: field.id,
    quota: quota.nullish(),
    allow: reach.nullish(),
    expiresInMs: field.durationMs.nullish(),
    lift: z
      .array(z.enum([...RESOURCES, 'expiresInMs', 'allow']))
      .max(RESOURCES.length + 2)
      .nullish(),
  }),
  /** With the `uid` of an earlier reply, a later project of that id is left alone. */
  'project-delete': z.strictObject({ id: field.id, uid: field.id.nullish() }),
};

export interface ProjectReplies {
  'project-create': { readonly project: ProjectInfo };
  'project-get': { readonly project: ProjectInfo };
  /** In the order of their ids. */
  'project-list': { readonly projects: readonly ProjectInfo[]; readonly next: string | null };
  'project-update': { readonly project: ProjectInfo };
  /** Send it again, with `uid`, until it is `gone`. `uid` is null if there was no such project. */
  'project-delete': { readonly uid: string | null; readonly gone: boolean };
}
