// What goes under the note of a call: the input and output of the run that decided it, or in full its code and every run.
import type { CallRecord } from '../../../actors/protocol/calls.js';
import type { Payload } from '../../../actors/protocol/fields.js';
import { showSize } from '../../cli/values.js';
import type { ReadBytes } from '../payload-bytes.js';
import { decisiveRun } from '../timeline-calls.js';
import { BARS, bytesBlock, remark, type Layout } from './blocks.js';
import { chain, type Lines } from './screen.js';
import { outputLines } from './step-lines.js';

type Input = Readonly<Record<'stdin' | 'expected', Payload | null>>;

function givenLines(label: string, data: Payload | null | undefined, layout: Layout): Lines {
  if (!data) return [];
  if (!(data instanceof Uint8Array)) return [remark(`${label}: ${showSize(data.sizeBytes)}, not recorded`)];
  return chain([remark(label)], bytesBlock(Buffer.from(data), BARS.input, layout));
}

export async function callLines(
  { program, outcome }: CallRecord,
  layout: Layout,
  read: ReadBytes,
): Promise<Lines> {
  const { compile, runs } = outcome;
  const parts: Lines[] = layout.full ? [givenLines('code', Buffer.from(program.code as string), layout)] : [];
  if (compile && (layout.full || runs.length === 0)) parts.push(await outputLines(compile, layout, read));
  const decisive = decisiveRun(outcome);
  for (const [at, run] of runs.entries()) {
    if (!layout.full && at !== decisive) continue;
    const input = (program.inputs as readonly Input[])[at];
    parts.push(
      chain(
        givenLines(`input ${at + 1}`, input?.stdin, layout),
        await outputLines(run, layout, read),
        givenLines('expected', run.matched === false ? input?.expected : null, layout),
      ),
    );
  }
  return chain(...parts);
}
