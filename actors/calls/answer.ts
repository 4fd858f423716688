// One call, from its request to its outcome: out of the record, or by running it.
import { languageOf, type CallOutcome, type CallProgram, type CallRecord } from '../protocol/calls.js';
import { failure } from '../protocol/errors.js';
import { imagesOf } from '../server/images.js';
import type { Parts } from '../server/parts.js';
import { Execution } from './execute.js';
import { cellSpecOf, compileLimitsOf, runLimitsOf } from './plan.js';
import { CallJournal, recordedForm, requireSame } from './records.js';

export interface Call {
  readonly project: string;
  readonly program: CallProgram;
  readonly key: string | null;
  readonly parent: string | null;
  readonly job: string;
  readonly caller: string;
  /** Throws once nobody waits for the call. */
  readonly checkWanted: () => void;
}

export interface Answer {
  readonly outcome: CallOutcome;
  readonly replayed: boolean;
}

async function run(parts: Parts, call: Call): Promise<CallOutcome> {
  const { context, supervisor } = parts;
  const { program, checkWanted } = call;
  const { pool } = supervisor;
  if (!pool || !context.cells) throw failure('unsupported', `Node ${context.node} takes no calls.`);
  const language = languageOf(program);
  const image = await imagesOf(parts, call.project).resolve(context.cells, program);
  const { cpus, memoryMb } = language.compile ? compileLimitsOf(program) : runLimitsOf(program);
  const line = [...supervisor.projects.tree.lineOf(call.project), call.job];
  const demand = { spec: cellSpecOf(program, language, image), cpus, memoryMb, line, checkWanted };
  return pool.seated(demand, (seat) => new Execution(seat, program, language).perform(checkWanted));
}

/** The id of the name's latest attempt. */
async function attemptOf({ directory }: Parts, project: string, name: string): Promise<string | null> {
  return (await directory.read(directory.keyOf(project, name))).state?.info.id ?? null;
}

/** An error is never recorded: only what the program did. */
export async function answerCall(parts: Parts, call: Call): Promise<Answer> {
  const { project, key, parent, caller } = call;
  if (key === null) return { outcome: await run(parts, call), replayed: false };

  const { context, links } = parts;
  const journal = new CallJournal(context, project, key);
  const program = recordedForm(call.program);
  const replay = (record: CallRecord): Answer => {
    requireSame(record, parent, program);
    return { outcome: record.outcome, replayed: true };
  };
  const [found, parentId] = await Promise.all([journal.find(), parent && attemptOf(parts, project, parent)]);
  if (found) {
    const answer = replay(found);
    // The rollout may have been restarted, and graded the same.
    if (parent && parentId && !(await links.has(project, parent, parentId, key))) {
      await links.add(project, parent, parentId, key);
    }
    return answer;
  }
  if (parent && !parentId) {
    throw failure(
      'not-found',
      `The call's "parent" must be a sandbox's name, and there is no ${JSON.stringify(parent)}.`,
    );
  }
  context.gauge.requireRoomFor('steps');
  const outcome = await run(parts, call);
  // The link comes first, so that no record is without one. History passes over a link that has no record.
  if (parent && parentId) await links.add(project, parent, parentId, key);
  const atMs = Math.round(context.clock.nowMs());
  const earlier = await journal.settle({ key, parent, caller, atMs, program, outcome });
  return earlier ? replay(earlier) : { outcome, replayed: false };
}
