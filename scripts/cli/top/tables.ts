// A sample as text.
import { counted, safe, table } from '../print.js';
import { showMemory } from '../values.js';
import type { NodeSample, Sample, SandboxSample } from './sample.js';

const NAME_CHARS = 32;

/** A column whose values add up over nodes. */
type Column = [head: string, value: (node: NodeSample) => number, show?: (value: number) => string];

const cores = (count: number): string => String(Math.round(count * 10) / 10);

const RESOURCES: Column[] = [
  ['CORES', ({ report }) => report.cpus, cores],
  ['ASKED', ({ report }) => report.cpusAsked, cores],
  ['LOAD', ({ report }) => report.load * report.cpus, cores],
  ['MEMORY', ({ report }) => report.memoryTotalMb, showMemory],
  ['ASKED', ({ report }) => report.memoryAskedMb, showMemory],
  ['USED', ({ used }) => used.memoryMb, showMemory],
  ['CACHE', ({ used }) => used.cacheMb, showMemory],
  ['FREE', ({ report }) => report.memoryAvailableMb, showMemory],
  ['SWAP', ({ report }) => report.swapTotalMb, showMemory],
  ['USED', ({ used }) => used.swapMb, showMemory],
  ['DISK', ({ report }) => report.diskTotalMb ?? 0, showMemory],
  ['FREE', ({ report }) => report.diskFreeMb ?? 0, showMemory],
];

const ACTIVITY: Column[] = [
  ['NEW', ({ activities }) => activities.creating],
  ['BUSY', ({ activities }) => activities.busy],
  ['HELD', ({ activities }) => activities.held],
  ['IDLE', ({ activities }) => activities.idle],
  ['PAUSED', ({ activities }) => activities.paused],
  ['DROPPED', ({ tally }) => tally.reclaimedMb.cache, showMemory],
  ['PAGED', ({ tally }) => tally.reclaimedMb.memory, showMemory],
  ['HOLDS', ({ tally }) => tally.events.held ?? 0],
  ['EVICTED', ({ tally }) => tally.endings.evicted ?? 0],
];

function nodesTable(columns: Column[], shown: readonly NodeSample[], all: readonly NodeSample[]): string {
  const cells = (nodes: readonly NodeSample[]): string[] =>
    columns.map(([, value, show = String]) => show(nodes.reduce((sum, node) => sum + value(node), 0)));
  const rows = shown.map((node) => {
    const { state } = node.report;
    return [state === 'serving' ? node.node : `${node.node} (${state})`, ...cells([node])];
  });
  if (all.length > 1) rows.push([`all ${all.length}`, ...cells(all)]);
  return table(['NODE', ...columns.map(([head]) => head)], rows);
}

/** Names of one job differ at their ends. */
function shortened(name: string): string {
  const characters = [...safe(name)];
  return characters.length <= NAME_CHARS ? name : `...${characters.slice(3 - NAME_CHARS).join('')}`;
}

function sandboxesTable(sandboxes: readonly SandboxSample[], withNode: boolean): string {
  const head = [
    'SANDBOX',
    'ACTIVITY',
    'CORES',
    'CPU',
    'MEMORY',
    'USED',
    'CACHE',
    'SWAP',
    'RECLAIMED',
    'PRIORITY',
  ];
  const rows = sandboxes.map(({ name, activity, asked, cpuRate, used, reclaimed, priority, node }) => [
    shortened(name),
    activity,
    asked.cpus,
    cpuRate === null ? '-' : `${Math.round(100 * cpuRate)}%`,
    ...[asked.memoryMb, used.memoryMb, used.cacheMb, used.swapMb].map(showMemory),
    reclaimed ?? '-',
    priority,
    ...(withNode ? [node] : []),
  ]);
  return table(withNode ? [...head, 'NODE'] : head, rows);
}

/** If there are more than `nodesMax` nodes, those with the least memory free are shown. Totals count all. */
export function showSample({ nodes, unanswered, sandboxes }: Sample, nodesMax = Infinity): string {
  const free = ({ report }: NodeSample): number => report.memoryAvailableMb / report.memoryTotalMb;
  const tightest = new Set(nodes.toSorted((a, b) => free(a) - free(b)).slice(0, nodesMax));
  const shown = nodes.filter((node) => tightest.has(node));
  const silent = unanswered
    .slice(0, nodesMax)
    .map(({ node, error }) => `${node} is left out. ${safe(error)}`);
  if (unanswered.length > nodesMax) silent.push(`So are ${counted(unanswered.length - nodesMax, 'other')}.`);
  const sections = [
    nodesTable(RESOURCES, shown, nodes),
    nodesTable(ACTIVITY, shown, nodes),
    silent.join('\n'),
    sandboxes.length > 0 ? sandboxesTable(sandboxes, nodes.length > 1) : '',
  ];
  return sections.filter(Boolean).join('\n\n');
}
