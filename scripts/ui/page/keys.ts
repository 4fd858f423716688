import { useLayoutEffect, useRef } from 'preact/hooks';

/** Binds keys for the whole page. Typing in a field, and a focused control's own keys, are left alone. */
export function useKeys(bindings: Readonly<Record<string, () => void>>): void {
  const latest = useRef(bindings);
  latest.current = bindings;
  useLayoutEffect(() => {
    function press(event: KeyboardEvent): void {
      const target = event.target as HTMLElement;
      if (event.ctrlKey || event.metaKey || event.altKey || target.closest('dialog')) return;
      if (target.matches('input:not([type=checkbox]), select')) {
        if (event.key === 'Escape') target.blur();
        return;
      }
      if (event.key === 'Enter' && target.matches('a, button, summary, input')) return;
      if (!Object.hasOwn(latest.current, event.key)) return;
      event.preventDefault();
      latest.current[event.key]?.();
    }
    addEventListener('keydown', press);
    return () => removeEventListener('keydown', press);
  }, []);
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
