// Folds events into the tables.
import { isBackground, type Action } from '../../actors/protocol/actions.js';
import { encode } from '../../actors/protocol/codec.js';
import type {
  Created,
  Ended,
  SandboxEvent,
  StepAccepted,
  StepFinished,
} from '../../actors/protocol/events.js';
import { isLive } from '../../actors/protocol/info.js';
import type { RolloutSummary } from '../../actors/protocol/rollouts.js';
import { blameOf, evolveSummary, initialSummary, stepOutcome } from '../../actors/sandbox/summary.js';
import { IDS_PER_MS, placeOf, STEP_NUMBER_MAX, textId, type Side } from './schema.js';
import { decodeStored, type Tables } from './tables.js';
import { inputText, outputText, titleOf, type BlobTexts } from './text.js';

const HELD_CHARS_MAX = 8 * 2 ** 20;
const HELD_ROLLOUTS_MAX = 1000;

/** Where an event is from. In an export, `journal` is the sandbox's name and `sequence` its attempt. */
export interface Origin {
  readonly project: string;
  readonly journal: string;
  readonly sequence: number;
}

interface Rollout {
  readonly id: number;
  summary: RolloutSummary;
}

interface Changed extends Rollout {
  lastAtMs: number;
}

export function latestOf(tables: Tables, journal: string): Rollout | null {
  const row = tables.row<{ rollout: number; summary: unknown }>(
    'SELECT rollout, summary FROM summaries WHERE journal = ? ORDER BY sequence DESC LIMIT 1',
    journal,
  );
  return row ? { id: row.rollout, summary: decodeStored(row.summary) as RolloutSummary } : null;
}

/** Use it inside one transaction, and `flush` it before that ends. */
export class Batch {
  private readonly changed = new Map<string, Changed>();
  private readonly texts = new Map<bigint, string>();
  private heldChars = 0;

  constructor(private readonly tables: Tables) {}

  /** Gives the id of the event's rollout, or null if its beginning has been purged. */
  add(origin: Origin, event: SandboxEvent, atMs: number, blobs: BlobTexts): number | null {
    if (this.heldChars > HELD_CHARS_MAX || this.changed.size > HELD_ROLLOUTS_MAX) this.flush();
    if (event.type === 'created') return this.begin(origin, event, atMs);
    let rollout = this.changed.get(origin.journal);
    if (!rollout) {
      const stored = latestOf(this.tables, origin.journal);
      if (!stored) return null;
      this.changed.set(origin.journal, (rollout = { ...stored, lastAtMs: atMs }));
    }
    rollout.summary = evolveSummary(rollout.summary, event, atMs);
    rollout.lastAtMs = atMs;
    if (event.type === 'step-accepted') this.accept(rollout.id, event, atMs, blobs);
    else if (event.type === 'step-finished') this.finish(rollout.id, event, blobs);
    else if (event.type === 'ended') this.cutShort(rollout.id, event);
    else if (event.type === 'opened') this.label(origin, rollout.id, event);
    return rollout.id;
  }

  /** Removes every attempt of a name. */
  remove(journal: string): void {
    const { tables } = this;
    const ids = tables.column<number>('SELECT rollout FROM summaries WHERE journal = ?', journal);
    if (ids.length > 0) this.flush();
    for (const id of ids) {
      const [first, last] = [placeOf(id, 0), placeOf(id, STEP_NUMBER_MAX)];
      const range = [textId(first, 'input'), textId(last, 'output')];
      for (const text of tables.places('DELETE FROM texts WHERE id BETWEEN ? AND ? RETURNING id', ...range)) {
        tables.run('DELETE FROM trigrams WHERE rowid = ?', text);
      }
      tables.run('DELETE FROM steps WHERE place BETWEEN ? AND ?', first, last);
      tables.run('DELETE FROM labels WHERE rollout = ?', id);
      tables.run('DELETE FROM summaries WHERE rollout = ?', id);
      tables.run('DELETE FROM rollouts WHERE id = ?', id);
    }
  }

  flush(): void {
    for (const rollout of this.changed.values()) this.save(rollout);
    this.changed.clear();
    // The full-text index writes a new segment whenever an id is lower than the one before.
    for (const [id, text] of [...this.texts].sort(([a], [b]) => (a < b ? -1 : 1))) {
      if (!this.tables.run('INSERT OR IGNORE INTO texts VALUES (?, ?)', id, text)) continue;
      this.tables.run('INSERT INTO trigrams (rowid, text) VALUES (?, ?)', id, text);
    }
    this.texts.clear();
    this.heldChars = 0;
  }

  private begin(origin: Origin, event: Created, atMs: number): number {
    const { tables } = this;
    const { project, journal, sequence } = origin;
    const summary = initialSummary(event, atMs);
    // A name begins again at 1 only once all its attempts are gone.
    if (event.attempt === 1) this.remove(journal);
    const earlier = this.changed.get(journal);
    if (earlier) this.save(earlier);
    const replaced = earlier ?? latestOf(tables, journal);
    if (replaced) tables.run('UPDATE rollouts SET latest = 0 WHERE id = ?', replaced.id);

    let id = Math.floor(atMs) * IDS_PER_MS;
    const insert =
      'INSERT OR IGNORE INTO rollouts (id, project, latest, name, attempt) VALUES (?, ?, 1, ?, ?)';
    while (!tables.run(insert, id, project, event.name, event.attempt)) id++;
    tables.run('INSERT INTO summaries VALUES (?, ?, ?, NULL, NULL)', id, journal, sequence);
    this.label(origin, id, event);
    this.changed.set(journal, { id, summary, lastAtMs: atMs });
    return id;
  }

  private label({ project }: Origin, id: number, { labels }: Pick<Created, 'labels'>): void {
    for (const [name, value] of Object.entries(labels)) {
      this.tables.run('INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)', id, name, value, project);
    }
  }

  private save({ id, summary, lastAtMs }: Changed): void {
    const { sandbox, reward, blame, timedOut } = summary;
    this.tables.run(
      `UPDATE rollouts SET status = ?, live = ?, reward = ?, blame = ?, timed_out = ?, created_at = ?, last_at = ?,
       parent_id = ? WHERE id = ?`,
      ...[sandbox.status, Number(isLive(sandbox.status)), reward, blame, Number(timedOut > 0)],
      ...[sandbox.createdAtMs, lastAtMs, sandbox.parent?.id ?? null, id],
    );
    this.tables.run('UPDATE summaries SET summary = ? WHERE rollout = ?', encode(summary), id);
  }

  private keep(place: bigint, side: Side, text: string): void {
    if (text) this.texts.set(textId(place, side), text);
    this.heldChars += text.length;
  }

  private accept(id: number, event: StepAccepted, atMs: number, blobs: BlobTexts): void {
    const place = placeOf(id, event.number);
    const insert = 'INSERT OR IGNORE INTO steps (place, kind, at, title) VALUES (?, ?, ?, ?)';
    this.tables.run(insert, place, event.action.kind, atMs, titleOf(event));
    this.keep(place, 'input', inputText(event, blobs));
  }

  private finish(id: number, event: StepFinished, blobs: BlobTexts): void {
    const place = placeOf(id, event.number);
    const kind = this.kindAt(place);
    if (!kind) return;
    const exitCode = event.result?.kind === 'command' ? event.result.exitCode : null;
    this.settle(place, stepOutcome(event), exitCode, blameOf(event.error));
    this.keep(place, 'output', outputText(kind, event, blobs));
  }

  private cutShort(id: number, { error }: Ended): void {
    const blame = blameOf(error);
    const open = 'SELECT place FROM steps WHERE place BETWEEN ? AND ? AND outcome IS NULL';
    for (const place of this.tables.places(open, placeOf(id, 0), placeOf(id, STEP_NUMBER_MAX))) {
      // A background process is meant to last until the stop.
      const meant = !blame && isBackground({ kind: this.kindAt(place)! });
      this.settle(place, meant ? 'done' : 'error', null, blame);
      if (!meant) this.keep(place, 'output', error.message);
    }
  }

  private kindAt(place: bigint): Action['kind'] | undefined {
    return this.tables.column<Action['kind']>('SELECT kind FROM steps WHERE place = ?', place)[0];
  }

  private settle(place: bigint, outcome: string, exitCode: number | null, blame: string | null): void {
    const update = 'UPDATE steps SET outcome = ?, exit_code = ?, blame = ? WHERE place = ?';
    this.tables.run(update, outcome, exitCode, blame, place);
  }
}
