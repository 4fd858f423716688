// Moving through a long list: by key, by button, and by a strip that shows where its marks are.
import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { Tone } from '../../../replay/timeline-words.js';
import { FOLLOWED } from '../address.js';
import { useKeys, useListener } from '../keys.js';

const CELLS_MAX = 120;
const GRAVITY: readonly Tone[] = ['plain', 'good', 'warning', 'bad', 'platform'];

const isMarked = (tone: Tone | undefined): boolean =>
  GRAVITY.indexOf(tone ?? 'plain') >= GRAVITY.indexOf('warning');

export interface Walk {
  /** One for each place that can be chosen. */
  readonly tones: readonly Tone[];
  readonly chosen: number | null;
  readonly jumps: number;
  readonly opened: ReadonlySet<number>;
  readonly jump: (place: number) => void;
  readonly toMark: (by: 1 | -1) => void;
  readonly toggle: (place: number) => void;
}

export function useWalk(
  tones: readonly Tone[],
  chosen: number | null,
  choose: (place: number) => void,
): Walk {
  const [jumps, setJumps] = useState(0);
  const [opened, setOpened] = useState<ReadonlySet<number>>(new Set());
  function jump(place: number): void {
    if (tones.length === 0) return;
    choose(Math.max(0, Math.min(tones.length - 1, place)));
    setJumps((count) => count + 1);
  }
  function toMark(by: 1 | -1): void {
    const from = chosen ?? (by === 1 ? -1 : tones.length);
    for (let place = from + by; place >= 0 && place < tones.length; place += by) {
      if (isMarked(tones[place])) return jump(place);
    }
  }
  function toggle(place: number): void {
    setOpened((before) => {
      const after = new Set(before);
      if (!after.delete(place)) after.add(place);
      return after;
    });
  }
  useListener(FOLLOWED, () => setJumps((count) => count + 1));
  useKeys({
    j: () => jump((chosen ?? -1) + 1),
    k: () => jump((chosen ?? 1) - 1),
    g: () => jump(0),
    G: () => jump(tones.length - 1),
    n: () => toMark(1),
    p: () => toMark(-1),
    Enter: () => chosen !== null && toggle(chosen),
  });
  return { tones, chosen, jumps, opened, jump, toMark, toggle };
}

export function Strip({ walk: { tones, chosen, jump, toMark }, mark }: { walk: Walk; mark: string }): VNode {
  const width = Math.ceil(tones.length / CELLS_MAX) || 1;
  /** The gravest place of each stretch. */
  const cells = useMemo(() => {
    const gravest: number[] = [];
    const gravityAt = (place: number | undefined): number =>
      place === undefined ? -1 : GRAVITY.indexOf(tones[place]!);
    for (const place of tones.keys()) {
      const cell = Math.floor(place / width);
      if (gravityAt(place) > gravityAt(gravest[cell])) gravest[cell] = place;
    }
    return gravest;
  }, [tones]);
  const none = !cells.some((place) => isMarked(tones[place]));
  return (
    <>
      <div class="strip" aria-hidden="true">
        {cells.map((place, cell) => (
          <i
            class={`${tones[place]} ${cell === Math.floor((chosen ?? -1) / width) ? 'here' : ''}`}
            onClick={() => jump(place)}
          />
        ))}
      </div>
      <button
        type="button"
        disabled={none}
        aria-label={`Previous ${mark}`}
        title="p"
        onClick={() => toMark(-1)}
      >
        ↑
      </button>
      <button type="button" disabled={none} aria-label={`Next ${mark}`} title="n" onClick={() => toMark(1)}>
        ↓ <span class="wide-only">Next {mark}</span>
      </button>
    </>
  );
}
