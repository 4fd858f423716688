// `rollbox diff`.
import { counted } from '../../cli/print.js';
import type { Alignment } from '../align.js';
import { compare } from '../compare.js';
import { toJson } from '../json.js';
import { withSource, type SourceFlags } from '../open-source.js';
import { readerOf } from '../payload-bytes.js';
import type { Source } from '../source.js';
import { callFindings, verdictOf } from '../timeline-verdict.js';
import { Timeline } from '../timeline.js';
import { changedFields, changeLines, DiffView, MARKS, WORDS, type Both, type Side } from './diff-view.js';
import { bold, dim, Screen, spaces, TONES, type Line } from './screen.js';
import { paragraph, rewardSpan, statusTone } from './timeline-view.js';

export interface DiffFlags extends SourceFlags {
  readonly attemptA?: number;
  readonly attemptB?: number;
  readonly full?: boolean;
  readonly json?: boolean;
}

/** What a sandbox was made of. An image counts by its content, since a name can be moved. */
function setupOf({ created, sandbox }: Timeline): Record<string, unknown> {
  if (!created) return {};
  const { image, env, ...rest } = created.spec;
  const variables = Object.entries({ ...image.env, ...env }).map(
    ([name, value]) => [`env.${name}`, value] as const,
  );
  return { ...rest, accelerator: sandbox.accelerator, ...image, env: null, ...Object.fromEntries(variables) };
}

function sideLines({ mark, timeline }: Side, columns: number): Line[] {
  const { sandbox } = timeline;
  const { reward, cause, headline, tone } = verdictOf(timeline);
  const line = [
    bold(`${sandbox.name}  `),
    rewardSpan(reward),
    dim(' · '),
    { text: sandbox.status, style: TONES[statusTone(sandbox)] },
    dim(
      ` · ${counted(sandbox.stepCount, 'step')}${sandbox.attempt > 1 ? ` · attempt ${sandbox.attempt}` : ''}`,
    ),
  ];
  const fault = cause === 'platform' || cause === 'caller' ? [{ text: headline, style: TONES[tone] }] : null;
  return [
    ...paragraph(line, columns, { ...mark, text: `${mark.text}  ` }),
    ...(fault ? paragraph(fault, columns, spaces(3)) : []),
    ...callFindings(timeline).flatMap(({ text, tone }) =>
      paragraph([{ text, style: TONES[tone] }], columns, spaces(3)),
    ),
  ];
}

function conclusion({ pairs, partsAt, inOrder }: Alignment, sameReward: boolean): string {
  const first = pairs[partsAt ?? -1];
  if (!first?.difference) {
    return sameReward
      ? 'Every step is the same.'
      : 'Every step is the same, yet the rewards differ. Look at what gives the reward.';
  }
  const places = [first.left && `step ${first.left} of A`, first.right && `step ${first.right} of B`].filter(
    Boolean,
  );
  const place = first.left === first.right ? `step ${first.left}` : places.join(' and ');
  const differing = pairs.filter(({ difference }) => difference).length;
  const caveat = inOrder ? ' They have too little in common to align, so steps are paired in order.' : '';
  return `They part at ${place}: ${WORDS[first.difference]}. ${differing} of ${pairs.length} differ.${caveat}`;
}

async function showDiff(source: Source, names: Both<string>, flags: DiffFlags): Promise<boolean> {
  const open = async (side: 0 | 1, attempt: number | undefined): Promise<Side> => {
    const timeline = new Timeline(await source.trajectory(names[side], { attempt, callsExcept: [] }));
    return { mark: MARKS[side], timeline, read: readerOf(source, timeline.sandbox) };
  };
  const sides = [await open(0, flags.attemptA), await open(1, flags.attemptB)] as const;
  const [a, b] = [sides[0].timeline, sides[1].timeline];
  const alignment = await compare(source, a, b);
  const setup = changedFields(setupOf(a), setupOf(b));
  const sameReward = verdictOf(a).reward === verdictOf(b).reward;
  const same = alignment.partsAt === null && sameReward && setup.length === 0;
  const screen = new Screen();
  const { columns } = screen;
  if (flags.json) {
    const [left, right] = [a, b].map((timeline) => ({
      sandbox: timeline.sandbox,
      verdict: verdictOf(timeline),
    }));
    await screen.write(`${toJson({ same, left, right, setup, ...alignment })}\n`);
    return same;
  }
  await screen.show([
    ...sides.flatMap((side) => sideLines(side, columns)),
    ...changeLines(setup, columns),
    [],
  ]);
  await new DiffView(screen, sides, flags.full === true).show(alignment);
  await screen.show([
    [],
    ...paragraph([bold(conclusion(alignment, sameReward || setup.length > 0))], columns),
  ]);
  return same;
}

export async function diff(names: Both<string>, flags: DiffFlags): Promise<void> {
  process.exitCode = (await withSource(flags, (source) => showDiff(source, names, flags))) ? 0 : 1;
}
