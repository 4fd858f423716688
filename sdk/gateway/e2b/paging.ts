// E2B's lists: a page, and a token for the next in a header.
import { z } from 'zod';
import { check } from '../../../actors/protocol/check.js';
import { HttpError } from '../errors.js';
import { sendJson, type Exchange } from '../exchange.js';

const pageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  order: z.enum(['asc', 'desc']).default('desc'),
  nextToken: z.string().optional(),
});

export interface Row {
  readonly atMs: number;
  readonly name: string;
  readonly shown: object;
}

const placeOf = ({ atMs, name }: Row): string => `${String(Math.round(atMs)).padStart(16, '0')} ${name}`;

/** The token names a place, not a count, so rows that go while a caller pages make it miss no other. */
export function sendPage({ url, response }: Exchange, rows: readonly Row[]): void {
  const { limit, order, nextToken } = check(pageQuery, Object.fromEntries(url.searchParams), 'query');
  const after = nextToken ? Buffer.from(nextToken, 'base64url').toString() : null;
  if (after !== null && !/^\d{16} /.test(after)) {
    throw new HttpError(400, '"nextToken" must be the X-Next-Token of an earlier page.');
  }
  const follows = (left: string, right: string): boolean => (order === 'asc' ? left > right : left < right);
  const rest = rows
    .map((row) => ({ place: placeOf(row), shown: row.shown }))
    .filter(({ place }) => after === null || follows(place, after))
    .sort((left, right) => (follows(left.place, right.place) ? 1 : -1));
  const page = rest.slice(0, limit).map(({ shown }) => shown);
  const next = rest.length > limit ? Buffer.from(rest[limit - 1]!.place).toString('base64url') : null;
  sendJson(response, 200, page, next ? { 'x-next-token': next } : {});
}
