// `rollbox search`.
import { failure } from '../../actors/protocol/errors.js';
import type { Labels } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { StepMatch, StepQuery } from '../../actors/protocol/rollouts.js';
import { counted, printJson, safe, say } from '../cli/print.js';
import { withSource, type SourceFlags } from './open-source.js';

const TITLE_CHARS = 100;

interface Options extends SourceFlags, Pick<StepQuery, 'in' | 'outcome' | 'blame'> {
  readonly label?: Labels;
  readonly limit: number;
  readonly json?: boolean;
}

const oneLine = (text: string): string => safe(text.replace(/\r?\n/g, ' ⏎ ').replace(/[\t\r]/g, ' '));

function ending({ outcome, exitCode, blame }: StepMatch): string {
  if (outcome === 'failed') return `exit ${exitCode}`;
  return blame ? `${blame} error` : (outcome ?? 'running');
}

/** Under each rollout, a line for each step, and one for the text that was found unless the first shows it. */
function matchLines(matches: readonly StepMatch[], colours: boolean): string[] {
  const styled = (code: string, text: string): string => (colours ? `\x1b[${code}m${text}\x1b[0m` : text);
  const width = (of: (match: StepMatch) => unknown): number =>
    matches.reduce((most, match) => Math.max(most, String(of(match)).length), 0);
  const widths = { step: width(({ step }) => step), kind: width(({ kind }) => kind), ending: width(ending) };
  return matches.flatMap((match, index) => {
    const { name, attempt, reward, step, kind, title, excerpt } = match;
    const lines: string[] = [];
    const before = matches[index - 1];
    if (before?.name !== name || before.attempt !== attempt) {
      const facts = [attempt > 1 && `attempt ${attempt}`, reward !== null && `reward ${reward}`].filter(
        Boolean,
      );
      lines.push(...(before ? [''] : []), [styled('1', safe(name)), ...facts].join('  '));
    }
    const lead = safe(
      `  ${String(step).padStart(widths.step)}  ${kind.padEnd(widths.kind)}  ${ending(match).padEnd(widths.ending)}  `,
    );
    const characters = [...title];
    const shown =
      oneLine(characters.slice(0, TITLE_CHARS).join('')) + (characters.length > TITLE_CHARS ? '…' : '');
    if (!excerpt) return [...lines, lead + shown];
    const found = oneLine(excerpt.match);
    const at = shown.indexOf(found);
    if (at >= 0)
      return [...lines, lead + shown.slice(0, at) + styled('1;31', found) + shown.slice(at + found.length)];
    const around =
      oneLine(excerpt.before).trimStart() + styled('1;31', found) + oneLine(excerpt.after).trimEnd();
    return [...lines, lead + shown, `${' '.repeat(widths.step + 4)}| ${around}`];
  });
}

export async function search(words: string[], options: Options): Promise<void> {
  const { label: labels, outcome, blame, limit } = options;
  const text = words.join(' ') || null;
  if (!text && !labels && !outcome && !blame) {
    throw failure('invalid', 'Give some text, --label, --outcome or --blame, as in "rollbox search tests/".');
  }
  if (options.in && !text)
    throw failure('invalid', '--in says where to look for some text. Give the text too.');
  const matches: StepMatch[] = [];
  let after: string | null = null;
  await withSource(options, async (source) => {
    do {
      const rowsMax = Math.min(LIMITS.pageRows, limit - matches.length);
      const page = await source.search({
        text,
        in: options.in,
        labels,
        outcome,
        blame,
        after,
        limit: rowsMax,
      });
      matches.push(...page.rows);
      after = page.next;
    } while (after !== null && matches.length < limit);
  });
  if (options.json) printJson({ steps: matches, more: after !== null });
  else {
    const colours = process.stdout.isTTY && process.stdout.hasColors();
    for (const line of matchLines(matches, colours)) process.stdout.write(`${line}\n`);
    const rollouts = new Set(matches.map(({ name }) => name)).size;
    const tally = `${counted(matches.length, 'step')} in ${counted(rollouts, 'rollout')}`;
    if (matches.length === 0) say('No step matches.');
    else say(after === null ? `\n${tally}.` : `\nThe first ${tally}. Raise --limit for more.`);
  }
}
