// Each node's memory over time: what its sandboxes ask for, and what they use.
import type { VNode } from 'preact';
import { useContext } from 'preact/hooks';
import { showSpan } from '../../../replay/timeline-words.js';
import type { NodeSeries, NodesReply } from '../../api.js';
import { Await, Badge, Empty, Heading, Text } from '../parts/basics.js';
import { AboutContext, useReply } from '../requests.js';
import { counted, showClock, showMb } from '../words.js';

/** The chart is 100 by 100, stretched to its box. A line breaks where the node did not answer. */
function Chart({ points, report }: NodeSeries): VNode {
  const [fromMs = 0, toMs = 0] = [points[0]?.[0], points.at(-1)?.[0]];
  const peakMb = Math.max(
    report.memoryTotalMb,
    ...points.flatMap(([, asked, used]) => [asked ?? 0, used ?? 0]),
  );
  const topMb = 2 ** Math.ceil(Math.log2(Math.max(1, peakMb * 1.02)));
  const x = (atMs: number): number => (toMs === fromMs ? 100 : (100 * (atMs - fromMs)) / (toMs - fromMs));
  const y = (sizeMb: number): number => 100 - (100 * sizeMb) / topMb;
  function series(name: string, column: 1 | 2): VNode {
    const runs: (readonly [number, number])[][] = [[]];
    for (const point of points) {
      const sizeMb = point[column];
      if (sizeMb === null) runs.push([]);
      else runs.at(-1)?.push([x(point[0]), y(sizeMb)]);
    }
    const drawn = runs.filter((run) => run.length > 0);
    return (
      <g class={name}>
        <path class="area" d={drawn.map((run) => `M${run[0]?.[0]},100 ${run.join(' ')} V100Z`).join('')} />
        <path class="line" d={drawn.map((run) => `M${run.join(' ')} h0`).join('')} />
      </g>
    );
  }
  return (
    <div class="chart">
      <div class="y-axis">
        {[topMb, topMb / 2, 0].map((sizeMb) => (
          <span>{sizeMb ? showMb(sizeMb) : 0}</span>
        ))}
      </div>
      <svg
        viewBox="0 0 100 100"
        preserveAspectRatio="none"
        role="img"
        aria-label="Asked and used memory over time"
      >
        <path class="grid" d="M0,0H100M0,50H100M0,100H100" />
        {series('asked', 1)}
        {series('used', 2)}
        <path class="total" d={`M0,${y(report.memoryTotalMb)}H100`} />
      </svg>
      <div class="x-axis">
        <span>{showClock(fromMs)}</span>
        <span>
          {counted(points.length, 'sample')} over {showSpan(toMs - fromMs)}
        </span>
        <span>{showClock(toMs)}</span>
      </div>
    </div>
  );
}

function NodeCard({ node }: { node: NodeSeries }): VNode {
  const { report, answers, points } = node;
  const [, askedMb = null, usedMb = null] = points.at(-1) ?? [];
  const sizes = [
    ['asked', 'Asked', askedMb],
    ['used', 'Used', usedMb],
    ['total', 'The node has', report.memoryTotalMb],
  ] as const;
  return (
    <section class="card node">
      <div class="card-head">
        <h2>
          <Text>{report.node}</Text>{' '}
          <Badge tone={!answers ? 'platform' : report.state === 'serving' ? 'good' : 'warning'}>
            {answers ? report.state : 'no answer'}
          </Badge>
        </h2>
        <span class="time">
          {report.sandboxes} {report.sandboxes === 1 ? 'sandbox' : 'sandboxes'},{' '}
          {counted(report.cpus, 'core')}
        </span>
      </div>
      <div class="legend">
        {sizes.map(([name, title, sizeMb]) => (
          <div class={name}>
            <span class="eyebrow">{title}</span>
            <strong>{sizeMb === null ? '–' : showMb(sizeMb)}</strong>
          </div>
        ))}
      </div>
      <Chart {...node} />
    </section>
  );
}

export function Nodes(): VNode {
  const { live } = useContext(AboutContext);
  const loaded = useReply<NodesReply>(live ? '/api/nodes' : null);
  const cluster = ({ nodes, problems, intervalMs, keptMs }: NodesReply): VNode => (
    <>
      {problems.map((problem) => (
        <p class="fault platform" role="alert">
          <Text>{problem}</Text>
        </p>
      ))}
      {nodes.length === 0 && <Empty title="No node answers">Start one with "rollbox up".</Empty>}
      <div class="nodes">
        {nodes.map((node) => (
          <NodeCard key={node.report.node} node={node} />
        ))}
      </div>
      <p class="hint">
        Sampled every {intervalMs / 1000} s since <code>rollbox ui</code> started, and kept for{' '}
        {keptMs / 60_000} minutes. Asked is the sum of the sandboxes' memory limits. Used is what they hold in
        memory, without file cache or swap.
      </p>
    </>
  );
  return (
    <>
      <Heading title="Nodes" />
      {live ? (
        <Await loaded={loaded}>{cluster}</Await>
      ) : (
        <Empty title="An exported file holds no nodes">
          Run <code>rollbox ui</code> without <code>--from</code> to watch a cluster's memory.
        </Empty>
      )}
    </>
  );
}
