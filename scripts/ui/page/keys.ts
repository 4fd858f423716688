import { useLayoutEffect, useRef } from 'preact/hooks';

/** Listens on the window for as long as the component lives, with the listener that it last gave. */
export function useListener(type: string, listener: (event: Event) => void): void {
  const latest = useRef(listener);
  latest.current = listener;
  useLayoutEffect(() => {
    const hear = (event: Event): void => latest.current(event);
    addEventListener(type, hear);
    return () => removeEventListener(type, hear);
  }, [type]);
}

/** Binds keys for the whole page. Typing in a field, and a focused control's own keys, are left alone. */
export function useKeys(bindings: Readonly<Record<string, () => void>>): void {
  useListener('keydown', (event) => {
    const { key, ctrlKey, metaKey, altKey } = event as KeyboardEvent;
    const target = event.target as HTMLElement;
    if (ctrlKey || metaKey || altKey || target.closest('dialog')) return;
    if (target.matches('input:not([type=checkbox]), select')) {
      if (key === 'Escape') target.blur();
      return;
    }
    if (key === 'Enter' && target.matches('a, button, input')) return;
    if (!Object.hasOwn(bindings, key)) return;
    event.preventDefault();
    bindings[key]?.();
  });
}

/** j and k move the focus between the links that are marked `data-row`. */
export function useRowKeys(): void {
  function move(by: number): void {
    const links = [...document.querySelectorAll<HTMLElement>('[data-row]')];
    const row = document.activeElement?.closest('tr, .branch');
    const at = links.findIndex((link) => row?.contains(link));
    links[Math.max(0, Math.min(links.length - 1, at + by))]?.focus();
  }
  useKeys({ j: () => move(1), k: () => move(-1) });
}
