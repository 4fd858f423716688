// A scale run as one HTML file with no script and nothing to fetch.
import type { Latencies, Sample, ScaleResult } from './figures.js';
import { footnoteOf, number, tablesOf, type Table } from './tables.js';

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [540, 270, 62, 16, 30, 40];
const COLOURS = ['#2563eb', '#ea580c', '#059669'];
const STYLE = `
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2937; max-width: 1140px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1.5em 0; width: 100% }
th, td { text-align: left; padding: 0.25em 1em 0.25em 0; border-bottom: 1px solid #e5e7eb }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 1.5em }
figure { margin: 0 } figcaption { font-weight: 600 } figcaption span { font-weight: 400; margin-left: 0.8em }
text { font-size: 11px; fill: #4b5563 } line { stroke: #e5e7eb } line.phase { stroke: #9ca3af; stroke-dasharray: 3 }
polyline { fill: none; stroke-width: 1.8; stroke-linejoin: round }`;

interface Series {
  readonly name?: string;
  readonly points: readonly (readonly [number, number])[];
}

function escape(text: string): string {
  return text.replace(/[&<>"]/g, (mark) => `&#${mark.charCodeAt(0)};`);
}

/** Round values from 0 to at least `max`. */
function ticksTo(max: number): number[] {
  const top = max > 0 ? max : 1;
  const unit = 10 ** Math.floor(Math.log10(top / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((candidate) => top / candidate <= 6)!;
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, at) => at * step);
}

function plot(title: string, xName: string, series: Series[], phases: ScaleResult['phases'] = []): string {
  const points = series.flatMap((one) => one.points);
  const xTicks = ticksTo(Math.max(...points.map(([x]) => x)));
  const yTicks = ticksTo(Math.max(...points.map(([, y]) => y)));
  const x = (value: number): string => (LEFT + (value / xTicks.at(-1)!) * (WIDTH - LEFT - RIGHT)).toFixed(1);
  const y = (value: number): string =>
    (HEIGHT - BOTTOM - (value / yTicks.at(-1)!) * (HEIGHT - TOP - BOTTOM)).toFixed(1);
  const text = (atX: string | number, atY: string | number, anchor: string, words: string): string =>
    `<text x="${atX}" y="${atY}" dy="4" text-anchor="${anchor}">${escape(words)}</text>`;
  const marks = [
    ...yTicks.map((tick) => `<line x1="${LEFT}" x2="${WIDTH - RIGHT}" y1="${y(tick)}" y2="${y(tick)}"/>`),
    ...yTicks.map((tick) => text(LEFT - 6, y(tick), 'end', number(tick))),
    ...xTicks.map((tick) => text(x(tick), HEIGHT - BOTTOM + 12, 'middle', number(tick))),
    text((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 9, 'middle', xName),
    ...phases.map(
      ({ name, second }, at) =>
        `<line class="phase" x1="${x(second)}" x2="${x(second)}" y1="${TOP - 4}" y2="${y(0)}"/>` +
        text(x(second), at % 2 ? 7 : 19, 'middle', name),
    ),
    ...series.map(
      (one, at) =>
        `<polyline stroke="${COLOURS[at]}" points="${one.points.map(([a, b]) => `${x(a)},${y(b)}`).join(' ')}"/>`,
    ),
  ];
  const legend = series.map(({ name }, at) =>
    name ? `<span style="color:${COLOURS[at]}">${name}</span>` : '',
  );
  return (
    `<figure><figcaption>${title}${legend.join('')}</figcaption>` +
    `<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="${title}">${marks.join('')}</svg></figure>`
  );
}

function table({ head, rows }: Table): string {
  const row = (cells: readonly string[], tag: string): string =>
    `<tr>${cells.map((cell) => `<${tag}>${escape(cell)}</${tag}>`).join('')}</tr>`;
  return `<table>${row(head, 'th')}${rows.map((cells) => row(cells, 'td')).join('\n')}</table>`;
}

export function pageOf(result: ScaleResult): string {
  const { samples, phases, scenario } = result;
  const sampled = (of: keyof Sample, name?: string, unit = 1): Series => ({
    name,
    points: samples.map((sample) => [sample.second, sample[of] / unit]),
  });
  const overTime = (title: string, ...series: Series[]): string =>
    plot(title, 'virtual seconds', series, phases);
  const percentiles = (title: string, { percentilesMs }: Latencies): string =>
    percentilesMs.length === 0
      ? ''
      : plot(title, 'percentile', [{ points: percentilesMs.map((ms, at) => [at, ms]) }]);
  const held = result.sandboxesPerNode.toSorted((one, other) => one - other);
  const title = `${number(scenario.workload.sandboxes)} sandboxes on ${scenario.cluster.nodes} simulated nodes`;
  const [results, assumptions] = tablesOf(result).map(table);
  return `<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rollbox: ${title}</title><style>${STYLE}</style>
<h1>${title}</h1>
<p>The real actors and SDK ran on virtual time. Every time and rate here follows from the assumptions at the end.</p>
${results}
<main>
${overTime('Sandboxes', sampled('sandboxes'))}
${overTime('Creations a second', sampled('creations'))}
${percentiles('Creation in the ramp, ms', result.rampLatency)}
${percentiles('Creation in the burst, ms', result.burstLatency)}
${overTime(
  'Appends a second',
  sampled('appendsPerShardMean', 'mean shard'),
  sampled('appendsPerShardMax', 'busiest shard'),
  sampled('nodeAppends', "nodes' stream"),
)}
${overTime('Journal, MiB', sampled('journalBytes', undefined, 2 ** 20))}
${plot('Sandboxes a node after the burst', 'nodes, emptiest first', [
  { points: held.flatMap((count, at) => [[at, count] as const, [at + 1, count] as const]) },
])}
${percentiles('A step beyond its command, ms', result.stepOverhead)}
</main>
${assumptions}
<p>${escape(footnoteOf(result))}</p>
</html>
`;
}
