import type { Blame } from '../../../actors/protocol/errors.js';
import type { Tone } from '../../replay/timeline-words.js';

/** Controls, and the marks that reorder or hide text. The joiners stay, since scripts and emoji need them. */
const UNSEEN = /(?![\n\t\u200c]|\u200d)[\p{Control}\p{Format}\u2028\u2029]/gu;

/** For all text that a sandbox or another user chose. */
export function visible(text: string): string {
  return text.replace(UNSEEN, (character) => {
    const code = (character.codePointAt(0) ?? 0).toString(16);
    return code.length > 4 ? `\\u{${code}}` : `\\u${code.padStart(4, '0')}`;
  });
}

export const BLAME_TONES: Readonly<Record<Blame, Tone>> = {
  platform: 'platform',
  caller: 'warning',
  workload: 'bad',
};

export const showCount = (count: number): string => count.toLocaleString('en');

export function counted(count: number, noun: string): string {
  return `${showCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function showReward(reward: number | null): string {
  if (reward === null) return '–';
  return reward !== 0 && Math.abs(reward) < 0.01 ? reward.toExponential(1) : reward.toFixed(2);
}

export function showBytes(sizeBytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, sizeBytes)) / 10));
  return `${Number((sizeBytes / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export const showMb = (sizeMb: number): string => showBytes(Math.round(sizeMb * 2 ** 20));

const DATE = new Intl.DateTimeFormat(undefined, {
  month: 'short',
  day: 'numeric',
  hour: '2-digit',
  minute: '2-digit',
  hourCycle: 'h23',
});
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });

export const showDate = (atMs: number): string => DATE.format(atMs);
export const showClock = (atMs: number): string => CLOCK.format(atMs);
