// What a model server's answer means.
import { z } from 'zod';
import { checkPlain, problemsOf } from '../../../../actors/protocol/check.js';
import { messageOf } from '../../../../actors/protocol/errors.js';

const EXCERPT_CHARS = 400;
/** As vLLM, SGLang, llama.cpp, TGI and the hosted services word it. */
const OVERFLOW =
  /context[ _](length|size|window)|maximum model length|max_model_len|(prompt|input) is too long|`inputs` (tokens|must have less)/i;
/** The server cut such a reply short, as vLLM does when a trainer swaps its weights. */
const SERVER_ENDINGS = ['abort', 'error', 'content_filter'];

const choice = z.looseObject({
  message: z.looseObject({ content: z.string().nullish() }),
  finish_reason: z
    .string()
    .nullish()
    .refine((reason) => !SERVER_ENDINGS.includes(reason ?? ''), 'says that the server cut the reply short'),
});
export const completion = z.looseObject({ choices: z.tuple([choice], z.unknown()) });
export type Completion = z.infer<typeof completion>;
export const modelList = z.object({ data: z.array(z.object({ id: z.string() })) });

/**
 * 'away' passes by waiting, and 'broken' may pass with another try. 'rejected' and 'overflow' are about this one
 * request, and 'denied' and 'misdirected' about every request.
 */
export type Trouble = 'away' | 'broken' | 'rejected' | 'overflow' | 'denied' | 'misdirected';
export type Reading<T> = { readonly value: T } | { readonly trouble: Trouble; readonly cause: string };

function troubleOf(status: number, text: string): Trouble {
  if ([408, 429, 502, 503, 504, 529].includes(status)) return 'away';
  if ([401, 402, 403].includes(status)) return 'denied';
  if (status < 400 || [404, 405, 501].includes(status)) return 'misdirected';
  if (status >= 500) return 'broken';
  return OVERFLOW.test(text) ? 'overflow' : 'rejected';
}

/** Servers quote a key that they refuse. */
function excerpt(text: string, key: string | null): string {
  const masked = key ? text.replaceAll(key, '[key]') : text;
  const message = /"message"\s*:\s*"((?:[^"\\]|\\.)+)/.exec(masked.slice(0, 10 * EXCERPT_CHARS))?.[1];
  return (message ?? masked).slice(0, EXCERPT_CHARS).replace(/\s+/g, ' ').trim().replace(/\.$/, '');
}

/** The value is the whole body as it came, with the fields that `shape` does not know. */
export function readAnswer<T>(
  { status, text }: { status: number; text: string },
  shape: z.ZodType<T>,
  key: string | null,
): Reading<T> {
  if (status !== 200) {
    const cause = [`HTTP ${status}`, excerpt(text, key)].filter(Boolean).join(': ');
    return { trouble: troubleOf(status, text), cause };
  }
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    return { trouble: 'broken', cause: `its reply is not JSON: ${excerpt(text, key)}` };
  }
  try {
    checkPlain(value, 'reply');
  } catch (error) {
    return { trouble: 'broken', cause: excerpt(messageOf(error), key) };
  }
  const { error } = shape.safeParse(value);
  if (!error) return { value: value as T };
  return { trouble: 'broken', cause: `${problemsOf(error)[0]}, in ${excerpt(text, key)}` };
}
