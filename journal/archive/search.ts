// Finds steps. Each condition has an index in the order of the results, so each can skip ahead for the others.
import { encode } from '../../actors/protocol/codec.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Page, StepMatch, StepQuery } from '../../actors/protocol/rollouts.js';
import { PAGE_BYTES, parseCursor, Selection } from './lists.js';
import { placeOf, rolloutAt, stepAt, textId, type Side } from './schema.js';
import { Damage, type Tables } from './tables.js';
import { withoutNul } from './text.js';

/** After this long a page ends, even if it is empty, so that one slow search holds up no other. */
const PAGE_MS = 250;
const CANDIDATES_AT_ONCE = 256;
/** More would hardly narrow the candidates, and each is a walk of its own. */
const TRIGRAMS_MAX = 12;
const CONTEXT_CHARS = 80;

type StepRow = Pick<StepMatch, 'kind' | 'atMs' | 'title' | 'outcome' | 'exitCode' | 'blame'>;
type RolloutRow = Pick<StepMatch, 'name' | 'attempt' | 'reward'> & { readonly id: number };

/** The full-text query for all texts that may hold `text`. Null if that is too short to have a trigram. */
function trigramQuery(text: string): string | null {
  const characters = [...text];
  const all = [...new Set(characters.slice(2).map((_, at) => characters.slice(at, at + 3).join('')))];
  const stride = Math.ceil(all.length / TRIGRAMS_MAX);
  const chosen = all.filter((_, at) => at % stride === 0 || at === all.length - 1);
  return chosen.map((trigram) => `"${trigram.replaceAll('"', '""')}"`).join(' AND ') || null;
}

function excerptOf(text: string, { index, 0: match }: RegExpExecArray): NonNullable<StepMatch['excerpt']> {
  const end = index + match.length;
  const before = text.slice(Math.max(0, index - CONTEXT_CHARS), index);
  const after = text.slice(end, end + CONTEXT_CHARS);
  // The match's own line, less any half of a surrogate pair at a cut.
  return {
    before: before.slice(before.lastIndexOf('\n') + 1).replace(/^\p{Surrogate}/u, ''),
    match,
    after: after.split('\n', 1)[0]!.replace(/\p{Surrogate}$/u, ''),
  };
}

class Search {
  private readonly selection: Selection;
  private readonly sides: readonly Side[];
  private readonly pattern: RegExp | null;
  private readonly trigrams: string | null;
  /** The answer to the last look-up, which holds for every id from its own to `asked`. */
  private nearest: { asked: number; rollout: RolloutRow | undefined } | null = null;

  constructor(
    private readonly tables: Tables,
    project: string,
    private readonly query: StepQuery,
  ) {
    const text = withoutNul(query.text ?? '');
    this.selection = new Selection(tables, project, query.labels);
    this.sides = query.in ? [query.in] : ['input', 'output'];
    this.pattern = text ? new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'), 'iu') : null;
    this.trigrams = trigramQuery(text);
  }

  /** The first place from `place` on that neither its rollout nor how it ended rules out, as far as one look tells. */
  skip(place: bigint): bigint | undefined {
    let from: bigint | undefined = place;
    for (const column of ['outcome', 'blame'] as const) {
      if (!this.query[column] || from === undefined) continue;
      const next = `SELECT place FROM steps WHERE ${column} = ? AND place >= ? ORDER BY place LIMIT 1`;
      [from] = this.tables.places(next, this.query[column], from);
    }
    const rollout = from === undefined ? undefined : this.rolloutFrom(rolloutAt(from));
    return rollout && (rollout.id === rolloutAt(from!) ? from : placeOf(rollout.id, 0));
  }

  /** Some places from `place` on, in order, with no match left out between them. None at the end. */
  candidates(place: bigint): bigint[] {
    const { tables, trigrams, query } = this;
    if (trigrams) {
      const side = query.in ? `AND rowid % 2 = ${textId(0n, query.in)}` : '';
      const texts = `SELECT rowid / 2 FROM trigrams WHERE trigrams MATCH ? AND rowid >= ? ${side} ORDER BY rowid LIMIT ?`;
      return [...new Set(tables.places(texts, trigrams, textId(place, 'input'), CANDIDATES_AT_ONCE))];
    }
    const column = (['blame', 'outcome'] as const).find((name) => query[name]);
    const steps = `SELECT place FROM steps WHERE ${column ? `${column} = ? AND` : ''} place >= ? ORDER BY place LIMIT ?`;
    return tables.places(steps, ...(column ? [query[column]] : []), place, CANDIDATES_AT_ONCE);
  }

  match(place: bigint): StepMatch | null {
    const { outcome, blame } = this.query;
    const rollout = this.rolloutFrom(rolloutAt(place));
    if (rollout?.id !== rolloutAt(place)) return null;
    const step = this.tables.row<StepRow>(
      'SELECT kind, at AS atMs, title, outcome, exit_code AS exitCode, blame FROM steps WHERE place = ?',
      place,
    );
    if (!step || (outcome && step.outcome !== outcome) || (blame && step.blame !== blame)) return null;
    const excerpt = this.pattern && this.find(place, this.pattern);
    if (this.pattern && !excerpt) return null;
    const { name, attempt, reward } = rollout;
    return { name, attempt, step: stepAt(place), ...step, reward, excerpt };
  }

  private find(place: bigint, pattern: RegExp): StepMatch['excerpt'] {
    for (const side of this.sides) {
      const [text] = this.tables.column('SELECT text FROM texts WHERE id = ?', textId(place, side));
      const found = typeof text === 'string' && pattern.exec(text);
      if (found) return excerptOf(text, found);
    }
    return null;
  }

  /** The newest selected rollout whose id is at most `id`. */
  private rolloutFrom(id: number): RolloutRow | undefined {
    const { selection, nearest } = this;
    if (nearest && id <= nearest.asked && id >= (nearest.rollout?.id ?? -Infinity)) return nearest.rollout;
    const rollout = this.tables.row<RolloutRow>(
      `SELECT r.id, r.name, r.attempt, r.reward FROM ${selection.from}
       WHERE ${selection.where} AND ${selection.id} <= ? ORDER BY ${selection.id} DESC LIMIT 1`,
      ...selection.values,
      id,
    );
    this.nearest = { asked: id, rollout };
    return rollout;
  }
}

/** A page may be short, or empty, and still have a `next`. */
export function searchSteps(
  tables: Tables,
  project: string,
  query: StepQuery,
  pageMs = PAGE_MS,
): Page<StepMatch> {
  const search = new Search(tables, project, query);
  const limit = query.limit ?? LIMITS.pageRows;
  const deadlineMs = performance.now() + pageMs;
  const rows: StepMatch[] = [];
  let bytes = 0;
  let from = search.skip(parseCursor(query.after) ?? 0n);
  while (from !== undefined) {
    const candidates = search.candidates(from);
    const last = candidates.at(-1);
    if (last === undefined) break;
    if (last < from) throw new Damage('an index is out of order');
    for (const place of candidates) {
      const match = search.match(place);
      if (!match) continue;
      if (rows.length === limit || bytes > PAGE_BYTES) return { rows, next: String(place) };
      rows.push(match);
      bytes += encode(match).length;
    }
    from = search.skip(last + 1n);
    if (from !== undefined && from <= last) throw new Damage('an index is out of order');
    if (from !== undefined && performance.now() >= deadlineMs) return { rows, next: String(from) };
  }
  return { rows, next: null };
}
