// A node's figures in Prometheus's text format. Labels take only words of our own, never a user's names or labels.
import { Counter, Gauge, Registry } from 'prom-client';
import { isLive, SANDBOX_STATUSES, type NodeUsage } from '../../actors/protocol/info.js';

const MiB = 2 ** 20;

export interface Exposition {
  readonly contentType: string;
  readonly text: string;
}

/** Null leaves the metric out. */
type Value = number | null | [label: string, values: Readonly<Record<string, number>>];
type Metric = [name: string, help: string, value: Value];

/** A series that first appears at 1 shows no increase, so those worth an alert begin at 0. */
function fromZero(
  names: readonly string[],
  counts: Readonly<Record<string, number>>,
): Record<string, number> {
  return { ...Object.fromEntries(names.map((name) => [name, 0])), ...counts };
}

// prettier-ignore
function metricsOf({ report, tally, used, activities }: NodeUsage): Metric[] {
  const { user, system } = process.cpuUsage();
  const endings = SANDBOX_STATUSES.filter((status) => !isLive(status));
  const outcomes = ['done', 'exited', 'signaled', 'timed-out', 'out-of-memory', 'host-memory', 'host-disk', 'stalled'];
  const events = ['created', 'step-accepted', 'paused', 'woken', 'reclaimed', 'held'];
  const { cache, memory } = tally.reclaimedMb;
  return [
    ['rollbox_node_state', '1 for the state that the node is in.', ['state', fromZero(['serving', 'recovering', 'draining'], { [report.state]: 1 })]],
    ['rollbox_sandboxes', 'Live sandboxes, by what they are doing.', ['activity', activities]],
    ['rollbox_sandboxes_max', 'The most sandboxes that the node takes.', report.sandboxesMax],
    ['rollbox_calls', 'Calls under way.', ['activity', { running: report.calls?.running ?? 0, waiting: report.calls?.waiting ?? 0 }]],
    ['rollbox_call_containers', 'Warm containers for calls, busy or idle.', report.calls?.cells ?? 0],
    ['rollbox_cpus', 'Cores of the node.', report.cpus],
    ['rollbox_cpus_asked', 'Cores that its sandboxes ask for.', report.cpusAsked],
    ['rollbox_cpus_asked_max', 'Cores asked for at which it stops admitting.', report.cpusAskedMax],
    ['rollbox_load', 'Runnable threads per core.', report.load],
    ['rollbox_memory_bytes', 'Memory of the node.', report.memoryTotalMb * MiB],
    ['rollbox_memory_available_bytes', 'Memory that could be used without swapping.', report.memoryAvailableMb * MiB],
    ['rollbox_memory_headroom_bytes', 'Available memory below which creations and steps wait.', report.memoryHeadroomMb * MiB],
    ['rollbox_memory_asked_bytes', 'Memory that its sandboxes ask for.', report.memoryAskedMb * MiB],
    ['rollbox_memory_asked_max_bytes', 'Memory asked for at which it stops admitting.', report.memoryAskedMaxMb && report.memoryAskedMaxMb * MiB],
    ['rollbox_memory_used_bytes', 'Memory that its sandboxes use.', ['kind', { resident: used.memoryMb * MiB, cache: used.cacheMb * MiB, swap: used.swapMb * MiB }]],
    ['rollbox_swap_bytes', 'Swap of the node.', report.swapTotalMb * MiB],
    ['rollbox_swap_free_bytes', 'Swap that is free.', report.swapFreeMb * MiB],
    ['rollbox_disk_bytes', 'The disk that holds the writable layers.', (report.diskTotalMb ?? 0) * MiB],
    ['rollbox_disk_free_bytes', 'What is free of it, or the free share of its inodes if that is less.', (report.diskFreeMb ?? 0) * MiB],
    ['rollbox_disk_headroom_bytes', 'Free disk below which creations wait.', (report.diskHeadroomMb ?? 0) * MiB],
    ['rollbox_reclaimed_bytes_total', 'Cache that was dropped, and memory that was paged out.', ['what', { cache: cache * MiB, memory: memory * MiB }]],
    ['rollbox_events_total', 'Events in the journals of its sandboxes.', ['type', fromZero(events, tally.events)]],
    ['rollbox_steps_total', 'Finished steps, by outcome or error code.', ['outcome', fromZero(outcomes, tally.steps)]],
    ['rollbox_calls_total', 'Runs of calls by outcome, and calls that ran nothing by the reason.', ['outcome', fromZero(['exited', 'host-memory', 'stalled', 'overloaded'], tally.calls ?? {})]],
    ['rollbox_endings_total', 'Sandboxes that ended.', ['reason', fromZero(endings, tally.endings)]],
    // The library's own process metrics would wake an idle daemon a hundred times a second.
    ['process_cpu_seconds_total', 'CPU time of the daemon.', (user + system) / 1e6],
    ['process_resident_memory_bytes', 'Resident memory of the daemon.', process.memoryUsage.rss()],
    ['process_start_time_seconds', 'When the daemon started.', Math.round(performance.timeOrigin / 1000)],
  ];
}

async function expose(usage: NodeUsage): Promise<Exposition> {
  const registry = new Registry();
  for (const [name, help, value] of metricsOf(usage)) {
    if (value === null) continue;
    const labelNames = typeof value === 'number' ? [] : [value[0]];
    const options = { name, help, labelNames, registers: [registry] };
    const metric = name.endsWith('_total') ? new Counter(options) : new Gauge(options);
    if (typeof value === 'number') metric.inc(value);
    else for (const [word, amount] of Object.entries(value[1])) metric.labels(word).inc(amount);
  }
  return { contentType: registry.contentType, text: await registry.metrics() };
}

/** Measuring reads every sandbox's cgroup, so scrapes that overlap share one measurement. */
export function createScraper(measure: () => Promise<NodeUsage>): () => Promise<Exposition> {
  let underWay: Promise<Exposition> | null = null;
  return () =>
    (underWay ??= measure()
      .then(expose)
      .finally(() => (underWay = null)));
}
