// Finds the handler of a request among a service's routes.
import { HttpError } from './errors.js';
import type { Handler, Routes } from './exchange.js';

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw new HttpError(400, 'The path has a malformed percent escape.');
  }
}

function paramsOf(pattern: string, parts: readonly string[]): Record<string, string> | null {
  const wanted = pattern.split('/');
  const fits = (word: string, at: number): boolean =>
    word[0] === ':' ? parts[at] !== '' : word === parts[at];
  if (wanted.length !== parts.length || !wanted.every(fits)) return null;
  return Object.fromEntries(
    wanted.flatMap((word, at) => (word[0] === ':' ? [[word.slice(1), decoded(parts[at]!)]] : [])),
  );
}

/** Throws 404 or 405. */
export function route(
  routes: Routes,
  method: string,
  path: string,
): { handler: Handler; params: Record<string, string> } {
  const parts = path.split('/');
  const allowed: string[] = [];
  for (const [key, handler] of Object.entries(routes)) {
    if (key === '*') return { handler, params: {} };
    const [verb = '', pattern = ''] = key.split(' ');
    const params = paramsOf(pattern, parts);
    if (params && verb === method) return { handler, params };
    if (params) allowed.push(verb);
  }
  if (allowed.length === 0) throw new HttpError(404, `Rollbox has no route ${method} ${path.slice(0, 200)}.`);
  const allow = allowed.join(', ');
  throw new HttpError(405, `This route takes ${allow}, not ${method}.`, { allow });
}
