// All that a view shows is in its address, so every view is a link.
import { useState } from 'preact/hooks';
import type { ViewPath } from '../api.js';
import { useListener } from './keys.js';

export type Fields = Readonly<Record<string, string | number | readonly string[] | null | undefined>>;

const MOVED = 'rollbox-moved';
/** A link was followed, even if to where the page already is. */
export const FOLLOWED = 'rollbox-followed';
/** Browsers refuse to change the address as often as a held key asks, so `current` runs ahead of it. */
const WRITE_MS = 120;

let current = new URL(location.href);
let writing: ReturnType<typeof setTimeout> | null = null;

function withFields(query: URLSearchParams, fields: Fields): string {
  for (const [key, value] of Object.entries(fields)) {
    query.delete(key);
    for (const one of [value ?? []].flat()) if (one !== '') query.append(key, String(one));
  }
  // These two are harmless in a query, and names and labels are full of them.
  const text = query.toString().replaceAll('%2F', '/').replaceAll('%3D', '=');
  return text && `?${text}`;
}

/** Text from a sandbox gets into a link only here, as a value in a query. */
export function linkTo(path: ViewPath | `/api/${string}`, fields: Fields = {}): string {
  return path + withFields(new URLSearchParams(), fields);
}

/** This view, with some fields changed. */
export function linkHere(fields: Fields): string {
  return current.pathname + withFields(new URLSearchParams(current.search), fields);
}

function moveTo(link: string): void {
  current = new URL(link, location.href);
  dispatchEvent(new Event(MOVED));
}

function writeAddress(): void {
  if (current.search !== location.search) history.replaceState(null, '', current.pathname + current.search);
}

export function go(link: string): void {
  writeAddress();
  history.pushState(null, '', link);
  scrollTo(0, 0);
  moveTo(link);
  dispatchEvent(new Event(FOLLOWED));
}

/** Changes the address without a new entry in the history. */
export function amend(fields: Fields): void {
  moveTo(linkHere(fields));
  writing ??= setTimeout(() => {
    writing = null;
    writeAddress();
  }, WRITE_MS);
}

function followLink(event: MouseEvent): void {
  const link = (event.target as Element).closest('a');
  const modified = event.button !== 0 || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
  if (!link || modified || event.defaultPrevented || /^\/api\/|\./.test(link.pathname)) return;
  event.preventDefault();
  go(link.href);
}

addEventListener('click', followLink);
addEventListener('popstate', () => moveTo(location.href));

export function useAddress(): URL {
  const [, setAddress] = useState(current);
  useListener(MOVED, () => setAddress(current));
  return current;
}
