// From the flags of `rollbox run` to a policy.
import { readFileSync, statSync } from 'node:fs';
import { failure, messageOf } from '../../../../actors/protocol/errors.js';
import { say } from '../../print.js';
import { SYSTEM_PROMPT } from './dialogue.js';
import type { Policy } from './episode.js';
import { KEY_VARIABLE, ModelServer } from './model-server.js';

export interface PolicyFlags {
  readonly model?: string;
  readonly modelName?: string;
  readonly samples?: number;
  readonly turns?: number;
  readonly temperature?: number;
  readonly maxTokens?: number;
  readonly systemPrompt?: string;
  readonly modelParam?: Record<string, string>;
  readonly modelWait?: number;
  readonly modelTimeout?: number;
}

const NEED_MODEL = [
  ...(['modelName', 'samples', 'turns', 'temperature', 'maxTokens'] as const),
  ...(['systemPrompt', 'modelParam', 'modelWait', 'modelTimeout'] as const),
];
const OWN_PARAMETERS = ['model', 'messages', 'stream', 'n'];
const SYSTEM_PROMPT_MB_MAX = 4;

function baseUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : null;
  if (!url || !['http:', 'https:'].includes(url.protocol)) {
    const advice = "The model's name goes in --model-name";
    throw failure('invalid', `--model takes a URL, as in http://localhost:8000/v1. ${advice}.`);
  }
  if (url.username || url.password) {
    throw failure('invalid', `--model may not hold a password. Put the key in ${KEY_VARIABLE}.`);
  }
  url.pathname = url.pathname.replace(/(\/chat\/completions)?\/?$/, '') || '/v1';
  return url;
}

/** Out of the environment too, which a node that this run starts would inherit. */
function takeKey(): string | null {
  const key = process.env[KEY_VARIABLE]?.trim() || null;
  delete process.env[KEY_VARIABLE];
  if (key && /[^ -~]/.test(key)) throw failure('invalid', `${KEY_VARIABLE} must be one line of ASCII.`);
  return key;
}

function readSystemPrompt(path: string): string {
  try {
    if (statSync(path).size > SYSTEM_PROMPT_MB_MAX * 2 ** 20)
      throw new Error(`it is over ${SYSTEM_PROMPT_MB_MAX} MiB`);
    return new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path)).trim();
  } catch (error) {
    throw failure('invalid', `Cannot read the file of --system-prompt: ${messageOf(error)}.`);
  }
}

function parameter([name, text]: [string, string]): [string, unknown] {
  if (OWN_PARAMETERS.includes(name)) throw failure('invalid', `--model-param cannot set "${name}".`);
  try {
    return [name, JSON.parse(text)];
  } catch {
    const example = `top_p=0.9 or 'reasoning_effort="low"'`;
    throw failure('invalid', `The value of --model-param ${name} must be JSON, as in ${example}.`);
  }
}

/** Checks the flags now. Only the function that it returns may talk to the server. Null without --model. */
export function preparePolicy(flags: PolicyFlags): (() => Promise<Policy>) | null {
  const key = takeKey();
  if (flags.model === undefined) {
    const stray = NEED_MODEL.find((name) => flags[name] !== undefined);
    if (!stray) return null;
    throw failure('invalid', `--${stray.replace(/[A-Z]/, '-$&').toLowerCase()} needs --model URL.`);
  }
  const { modelWait: waitMs, modelTimeout: timeoutMs = 600_000, turns: turnsMax = 20 } = flags;
  const server = new ModelServer({ url: baseUrl(flags.model), key, waitMs, timeoutMs, say });
  const systemPrompt =
    flags.systemPrompt === undefined ? SYSTEM_PROMPT : readSystemPrompt(flags.systemPrompt);
  const given = Object.entries({
    temperature: flags.temperature ?? 1,
    max_tokens: flags.maxTokens ?? 2048,
    logprobs: true,
    ...Object.fromEntries(Object.entries(flags.modelParam ?? {}).map(parameter)),
  } as Record<string, unknown>).filter(([, value]) => value !== null);
  return async () => {
    const model = flags.modelName ?? (await server.onlyModel());
    return { server, parameters: { model, ...Object.fromEntries(given) }, systemPrompt, turnsMax };
  };
}
