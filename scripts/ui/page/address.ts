// All that a view shows is in its address, so every view is a link.
import { useLayoutEffect, useState } from 'preact/hooks';
import type { ViewPath } from '../api.js';

export type Fields = Readonly<Record<string, string | number | readonly string[] | null | undefined>>;

const MOVED = 'rollbox-moved';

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
  return location.pathname + withFields(new URLSearchParams(location.search), fields);
}

export function go(link: string): void {
  history.pushState(null, '', link);
  scrollTo(0, 0);
  dispatchEvent(new Event(MOVED));
}

/** Changes the address without a new entry in the history. */
export function amend(fields: Fields): void {
  history.replaceState(null, '', linkHere(fields));
  dispatchEvent(new Event(MOVED));
}

function followLink(event: MouseEvent): void {
  const link = (event.target as Element).closest('a');
  const modified = event.button !== 0 || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
  if (!link || modified || event.defaultPrevented || /^\/api\/|\./.test(link.pathname)) return;
  event.preventDefault();
  go(link.href);
}

export function useAddress(): URL {
  const [address, setAddress] = useState(() => new URL(location.href));
  useLayoutEffect(() => {
    const listening = new AbortController();
    const update = (): void => setAddress(new URL(location.href));
    for (const type of [MOVED, 'popstate']) addEventListener(type, update, { signal: listening.signal });
    addEventListener('click', followLink, { signal: listening.signal });
    return () => listening.abort();
  }, []);
  return address;
}
