// A list of any length that scrolls with the window. Only the rows in view are in the document.
import { Virtualizer, observeWindowOffset, observeWindowRect, windowScroll } from '@tanstack/virtual-core';
import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { useListener } from '../keys.js';

const ROW_GUESS_PX = 72;
/** Keeps a chosen row clear of the bars that stick to the top. */
const STUCK_PX = 130;

interface LongListProps {
  readonly label: string;
  readonly count: number;
  /** It is brought into view and focused whenever it changes, or `jumps` does. */
  readonly chosen: number | null;
  readonly jumps: number;
  /** Keeps the last row in view. */
  readonly following?: boolean;
  /** The reader scrolled up while it did. */
  readonly onLeaveEnd?: () => void;
  readonly onPoint: (index: number) => void;
  /** Rows are drawn again only when this changes. */
  readonly draw: (index: number) => ComponentChildren;
}

function Drawn({ draw, index }: Pick<LongListProps, 'draw'> & { index: number }): VNode {
  return useMemo(() => <>{draw(index)}</>, [draw, index]);
}

export function LongList({
  label,
  count,
  chosen,
  jumps,
  following,
  onLeaveEnd,
  onPoint,
  draw,
}: LongListProps): VNode {
  const list = useRef<HTMLDivElement>(null);
  const [, redraw] = useState({});
  const [topPx, setTopPx] = useState<number | null>(null);
  const options = {
    count,
    estimateSize: () => ROW_GUESS_PX,
    getScrollElement: () => window,
    observeElementRect: observeWindowRect,
    observeElementOffset: observeWindowOffset,
    scrollToFn: windowScroll,
    initialOffset: () => scrollY,
    scrollMargin: topPx ?? 0,
    scrollPaddingStart: STUCK_PX,
    scrollPaddingEnd: 32,
    overscan: 6,
    onChange: () => redraw({}),
  };
  const [virtualizer] = useState(() => new Virtualizer<Window, HTMLDivElement>(options));
  virtualizer.setOptions(options);
  useLayoutEffect(() => virtualizer._didMount(), []);
  useLayoutEffect(() => virtualizer._willUpdate());
  useLayoutEffect(() => {
    const measure = (): void =>
      setTopPx(Math.round((list.current?.getBoundingClientRect().top ?? 0) + scrollY));
    const observer = new ResizeObserver(measure);
    observer.observe(document.body);
    return () => observer.disconnect();
  }, []);

  const placed = topPx !== null;
  const pointed = useRef<number | null>(null);
  const toFocus = useRef<number | null>(null);
  useLayoutEffect(() => {
    // What was clicked is in view, and must not move under the pointer.
    const wasClicked = pointed.current === chosen;
    pointed.current = null;
    if (chosen === null || !placed || wasClicked) return;
    const { startIndex = 0, endIndex = 0 } = virtualizer.range ?? {};
    const isNear = chosen >= startIndex - 1 && chosen <= endIndex + 1;
    toFocus.current = chosen;
    virtualizer.scrollToIndex(chosen, { align: isNear ? 'auto' : 'center' });
  }, [chosen, jumps, placed]);
  useLayoutEffect(() => {
    const row = list.current?.querySelector<HTMLElement>(`[data-index="${toFocus.current}"]`);
    row?.focus({ preventScroll: true });
    if (row) toFocus.current = null;
  });
  const heightPx = virtualizer.getTotalSize();
  useLayoutEffect(() => {
    if (following && placed) virtualizer.scrollToIndex(count - 1, { align: 'end' });
  }, [following, placed, count, following && heightPx]);

  const scrolledPx = useRef(0);
  useListener('scroll', () => {
    const wentUp = scrollY < scrolledPx.current;
    scrolledPx.current = scrollY;
    if (!following || !wentUp) return;
    if ((list.current?.getBoundingClientRect().bottom ?? 0) > innerHeight) onLeaveEnd?.();
  });

  const items = virtualizer.getVirtualItems();
  return (
    <div ref={list} class="long-list" style={{ height: `${heightPx}px` }}>
      <div
        role="list"
        aria-label={label}
        style={{ transform: `translateY(${(items[0]?.start ?? 0) - (topPx ?? 0)}px)` }}
      >
        {items.map(({ index }) => (
          <div
            key={index}
            ref={virtualizer.measureElement}
            role="listitem"
            class="row"
            tabIndex={-1}
            data-index={index}
            aria-posinset={index + 1}
            aria-setsize={count}
            aria-current={index === chosen || undefined}
            onClick={(event) => {
              if (index === chosen || (event.target as Element).closest('a')) return;
              pointed.current = index;
              onPoint(index);
            }}
          >
            <Drawn draw={draw} index={index} />
          </div>
        ))}
      </div>
    </div>
  );
}
