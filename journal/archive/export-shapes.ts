// What an export's records must look like before anything is drawn from them. Unknown fields and kinds pass.
import { z } from 'zod';
import { action } from '../../actors/protocol/actions.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { IDS_PER_MS, ROLLOUT_ID_MAX } from './schema.js';
import { Damage } from './tables.js';

const { string, number, boolean, looseObject: object } = z;
const text = string();
const count = z.int().min(0);
const timeMs = number()
  .min(0)
  .max(ROLLOUT_ID_MAX / IDS_PER_MS);
const strings = z.record(text, text);
const values = z.record(text, z.unknown());
const bytes = z.instanceof(Uint8Array);
const payload = z.union([bytes, object({ blob: text, sizeBytes: count.max(LIMITS.fileBytes) })]);
const error = object({ code: text, blame: text, message: text });
const parent = object({ name: text, id: text, step: count, index: count }).nullish();
const image = object({ layers: z.array(text), env: strings, user: text, workdir: text });

/** One of `known`, as its field `tag` says, or else anything with such a field. */
function tagged(
  tag: string,
  known: Record<string, z.ZodRawShape>,
): z.ZodType<unknown, Record<string, unknown>> {
  const schemas = new Map(Object.entries(known).map(([name, shape]) => [name, object(shape)]));
  return object({ [tag]: text }).superRefine((value, context) => {
    const [issue] = schemas.get(value[tag] as string)?.safeParse(value).error?.issues ?? [];
    if (issue) context.addIssue({ code: 'custom', path: issue.path, message: issue.message });
  });
}

const commandEnd = {
  ...{ outcome: text, exitCode: number().nullable(), signal: text.nullable() },
  ...{ stdout: payload, stderr: payload, stdoutSizeBytes: count, stderrSizeBytes: count },
  ...{ truncated: boolean(), durationMs: number(), cpuMs: number(), cpuWaitMs: number() },
};

const result = tagged('kind', {
  command: commandEnd,
  data: { data: payload },
  image: { image: text },
  children: { children: z.array(object({ name: text, id: text })) },
});

const actions = Object.fromEntries(action.options.map(({ shape }) => [shape.kind.value, shape]));
const network = object({ allow: z.array(text), deny: z.array(text).nullish() }).nullish();
const worker = { caller: text, labels: strings, secretNames: z.array(text) };
const reason = { reason: text };

const event = values
  .refine(({ atMs }) => timeMs.safeParse(atMs).success, { path: ['atMs'] })
  .pipe(
    tagged('type', {
      created: {
        ...{ ...worker, name: text, id: text, attempt: count, node: text, parent, options: values },
        spec: object({ backend: text, image, cpus: number(), memoryMb: number(), env: strings, network }),
      },
      opened: worker,
      'step-accepted': {
        ...{
          number: count.max(LIMITS.steps),
          position: count.nullable(),
          key: text.nullable(),
          caller: text,
        },
        action: tagged('kind', actions),
      },
      'step-finished': { number: count, result: result.nullish(), error: error.nullish() },
      captured: { number: count, image },
      'port-opened': { port: count, caller: text },
      refused: { attempts: z.array(object({ target: text, count })) },
      annotated: { values },
      'deadline-set': { inMs: number().nullable(), action: text, caller: text },
      ended: { ...reason, error },
      ...{ paused: reason, woken: reason, reclaimed: reason, held: reason, 'hold-lifted': reason },
    }),
  );

const summary = object({
  sandbox: object({
    ...{ name: text, id: text, attempt: count, status: text, node: text, backend: text, image: text },
    ...{ cpus: number(), memoryMb: number(), labels: strings, annotations: values, parent, stepCount: count },
    ...{ createdAtMs: timeMs, endedAtMs: timeMs.nullable(), error: error.nullable() },
  }),
  ...{ reward: number().nullable(), blame: text.nullable(), errorCode: text.nullable() },
  ...{ timedOut: count, outOfMemory: count, truncated: count, resumptions: count },
});

const job = object({
  ...{ value: text.nullable(), live: count, timedOut: count, firstAtMs: timeMs, lastAtMs: timeMs },
  ...{ rewardMin: number().nullable(), rewardMax: number().nullable() },
});

const match = object({
  ...{ name: text, attempt: count, kind: text, atMs: timeMs, title: text, outcome: text.nullable() },
  ...{ exitCode: number().nullable(), blame: text.nullable(), reward: number().nullable() },
});

const callEnd = { ...commandEnd, kind: z.literal('command'), stdout: bytes, stderr: bytes };
const run = object({ ...callEnd, matched: boolean().nullable(), files: z.record(text, bytes.nullable()) });
const call = object({
  ...{ key: text, caller: text, atMs: timeMs },
  program: object({
    code: z.union([text, bytes]),
    files: z.record(text, payload),
    inputs: z.array(object({ stdin: payload.nullable(), expected: payload.nullable() })),
  }),
  outcome: object({ compile: object(callEnd).nullable(), runs: z.array(run) }),
});

const SHAPES = { call, event, summary, job, match, outages: z.array(z.tuple([timeMs, timeMs])) };

/** Gives `value` itself, or throws Damage. */
export function shaped<T>(shape: keyof typeof SHAPES, value: unknown): T {
  const [issue] = SHAPES[shape].safeParse(value).error?.issues ?? [];
  if (issue) throw new Damage(`a stored ${shape} has a bad "${issue.path.join('.')}" (${issue.message})`);
  return value as T;
}
