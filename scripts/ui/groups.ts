// A job's groups, and which of them stand out.
import { failure } from '../../actors/protocol/errors.js';
import type { JobSummary } from '../../actors/protocol/rollouts.js';
import { counted } from '../cli/print.js';
import type { Source } from '../replay/source.js';
import type { Group, JobDetail } from './api.js';

const GROUPS_MAX = 5000;
const USUAL_KEYS = ['group', 'task'];
/** Fewer than this have no "usual" to differ from. */
const COMPARED_MIN = 4;
/** In standard deviations of the other groups' means. */
const FAR = 3;

/** How far each mean is from the others'. Leaving it out keeps one wild group from hiding itself. */
function distances(groups: readonly JobSummary[]): (mean: number | null) => number {
  const means = groups.flatMap(({ rewardMean }) => rewardMean ?? []);
  const centre = means.reduce((sum, mean) => sum + mean, 0) / means.length;
  const squares = means.reduce((sum, mean) => sum + (mean - centre) ** 2, 0);
  const others = means.length - 1;
  const scale = Math.max(0, ...means.map(Math.abs));
  return (mean) => {
    if (mean === null || means.length < COMPARED_MIN || scale === 0) return 0;
    const gap = ((mean - centre) * means.length) / others;
    const deviation = Math.sqrt(Math.max(0, squares - gap * (mean - centre)) / (others - 1));
    // Among groups that all agree, a rounding error is not a difference.
    return gap / Math.max(deviation, scale / 100);
  };
}

export function rankGroups(groups: readonly JobSummary[]): Group[] {
  const distanceOf = distances(groups);
  const ranked = groups.map((group) => {
    const { blamed, timedOut, rewardMean } = group;
    const distance = distanceOf(rewardMean);
    const flags: Group['flags'][number][] = [];
    if (blamed.platform) flags.push({ tone: 'platform', text: counted(blamed.platform, 'platform failure') });
    if (Math.abs(distance) >= FAR) {
      flags.push({ tone: 'bad', text: `reward far ${distance < 0 ? 'below' : 'above'} the rest` });
    }
    if (blamed.caller) flags.push({ tone: 'warning', text: counted(blamed.caller, 'caller error') });
    const order = [Number(flags.length > 0), Number(blamed.platform > 0), Math.abs(distance), timedOut];
    return { group: { ...group, flags }, order };
  });
  ranked.sort((a, b) => b.order.map((value, at) => value - a.order[at]!).find(Boolean) ?? 0);
  return ranked.map(({ group }) => group);
}

export async function jobDetail(source: Source, name: string, chosen: string | null): Promise<JobDetail> {
  const labels = { job: name };
  const [jobs, sample] = await Promise.all([source.jobs({ labels }), source.rollouts({ labels })]);
  const [job] = jobs.rows;
  if (!job) throw failure('not-found', `No rollout has the label job=${name}.`);
  const found = new Set(sample.rows.flatMap(({ sandbox }) => Object.keys(sandbox.labels)));
  if (chosen) found.add(chosen);
  const keys = [...found].filter((key) => key !== 'job').sort();
  const by = chosen ?? USUAL_KEYS.find((key) => found.has(key)) ?? keys[0] ?? null;
  const groups: JobSummary[] = [];
  let after: string | null = null;
  while (by !== null && groups.length < GROUPS_MAX) {
    const page = await source.jobs({ by, labels, after });
    groups.push(...page.rows);
    if ((after = page.next) === null) break;
  }
  return { job, keys, by, groups: rankGroups(groups), complete: after === null };
}
