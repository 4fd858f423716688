// E2B's lists: a page, and a token for the next in a header.
import type { ServerResponse } from 'node:http';
import { z } from 'zod';
import { check } from '../../../actors/protocol/check.js';
import { HttpError } from '../errors.js';
import { sendJson } from '../exchange.js';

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

export interface Paging {
  readonly limit: number;
  readonly newestFirst: boolean;
  /** The place of the last row that the caller has, and that row's time. */
  readonly after: { readonly place: string; readonly atMs: number } | null;
}

/** The token names a place, not a count, so rows that go while a caller pages make it miss no other. */
export function pagingOf({ searchParams }: URL): Paging {
  const { limit, order, nextToken } = check(pageQuery, Object.fromEntries(searchParams), 'query');
  const place = nextToken ? Buffer.from(nextToken, 'base64url').toString() : null;
  if (place !== null && !/^0\d{15} /.test(place)) {
    throw new HttpError(400, '"nextToken" must be the X-Next-Token of an earlier page.');
  }
  const after = place === null ? null : { place, atMs: Number(place.slice(0, 16)) };
  return { limit, newestFirst: order === 'desc', after };
}

const follows = ({ newestFirst }: Paging, left: string, right: string): boolean =>
  newestFirst ? left < right : left > right;

const isDue = (paging: Paging, row: Row): boolean =>
  !paging.after || follows(paging, placeOf(row), paging.after.place);

/** Reads only as far as the page needs. `rows` come in the order of their times, and in any order within one. */
export async function enoughOf(paging: Paging, rows: AsyncIterable<Row>): Promise<Row[]> {
  const due: Row[] = [];
  for await (const row of rows) {
    if (!isDue(paging, row)) continue;
    due.push(row);
    if (due.length > paging.limit && row.atMs !== due[paging.limit - 1]!.atMs) break;
  }
  return due;
}

export function sendPage(response: ServerResponse, paging: Paging, rows: readonly Row[]): void {
  const { limit } = paging;
  const rest = rows
    .filter((row) => isDue(paging, row))
    .sort((left, right) => (follows(paging, placeOf(left), placeOf(right)) ? 1 : -1));
  const page = rest.slice(0, limit).map(({ shown }) => shown);
  const next = rest.length > limit ? Buffer.from(placeOf(rest[limit - 1]!)).toString('base64url') : null;
  sendJson(response, 200, page, next ? { 'x-next-token': next } : {});
}
