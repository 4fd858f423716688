// What a part of the benchmark reports.
import { table } from '../../cli/print.js';
import type { Latency } from '../samples.js';

export type Target = readonly [
  relation: 'at most' | 'under' | 'at least' | 'over' | 'exactly',
  bound: number,
];

export interface Figure {
  readonly title: string;
  readonly value: number;
  readonly unit: string;
  readonly target: Target | null;
  /** Null without a target. */
  readonly met: boolean | null;
}

export type Report = Readonly<Record<string, Figure>>;

function meets(value: number, [relation, bound]: Target): boolean {
  if (relation === 'exactly') return value === bound;
  if (relation === 'under') return value < bound;
  if (relation === 'over') return value > bound;
  return relation === 'at most' ? value <= bound : value >= bound;
}

export function figure(title: string, value: number, unit = '', target: Target | null = null): Figure {
  return { title, value, unit, target, met: target && meets(value, target) };
}

/** The figures `NAMEP50` and `NAMEP99`. */
export function percentiles(name: string, { p50Ms, p99Ms }: Latency): Report {
  return { [`${name}P50`]: figure('  p50', p50Ms, 'ms'), [`${name}P99`]: figure('  p99', p99Ms, 'ms') };
}

function quantity(value: number, unit: string): string {
  const digits = Number.isInteger(value) || Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 10 ? 1 : 2;
  return `${value.toFixed(digits)}${unit.length > 1 || unit === 's' ? ' ' : ''}${unit}`;
}

export function reportTable(part: string, report: Report): string {
  const rows = Object.values(report).map(({ title, value, unit, target, met }) => [
    title,
    quantity(value, unit),
    target ? `${target[0]} ${quantity(target[1], unit)}: ${met ? 'met' : 'MISSED'}` : '',
  ]);
  return table([part.toUpperCase(), 'MEASURED', 'TARGET'], rows);
}
