// Quotas and use as whole numbers of thousandths, so that sums of fractions of a core do not drift.
import { RESOURCES, type Amounts, type Resource } from '../protocol/projects.js';

export const UNIT = 1000;

export function amounts<T>(of: (resource: Resource) => T): Amounts<T> {
  return Object.fromEntries(RESOURCES.map((resource) => [resource, of(resource)])) as Amounts<T>;
}

export const toUnits = (value: number): number => Math.round(value * UNIT);

/** What some sandboxes hold. This shape is stored. */
export type Use = readonly [sandboxes: number, milliCpus: number, memoryMb: number];
export const NO_USE: Use = [0, 0, 0];

export function useOf({ cpus, memoryMb }: { readonly cpus: number; readonly memoryMb: number }): Use {
  return [1, toUnits(cpus), memoryMb];
}

export function plus(use: Use, other: Use, sign: 1 | -1 = 1): Use {
  return [use[0] + sign * other[0], use[1] + sign * other[1], use[2] + sign * other[2]];
}

export const isSameUse = (use: Use, other: Use): boolean => use.every((value, at) => value === other[at]);

export function amountsOf([sandboxes, cpus, memoryMb]: Use): Amounts {
  return {
    sandboxes: sandboxes * UNIT,
    cpus,
    memoryMb: memoryMb * UNIT,
    creationsPerSecond: 0,
    subProjects: 0,
  };
}
