// A command's output in its colours. Nothing in it can move, erase, hide or link anything.
import Anser from 'anser';
import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import { visible } from '../words.js';

/* eslint-disable no-control-regex -- These are a terminal's escapes. */
const COLOUR = /(\x1b\[[\d;]*m)/;
/** Programs send these with their colours: erase to the line's end, and the usual character set. */
const FILLER = /\x1b\[0?K|\x1b\(B/g;
/* eslint-enable no-control-regex */

/** The rest of a text keeps the last colour. */
const COLOUR_CHANGES_MAX = 4000;
const DECORATIONS = ['bold', 'dim', 'italic', 'underline', 'strikethrough'];
const CUBE = [0, 95, 135, 175, 215, 255];

function cssColour(name: string | null, truecolor: string | null): string | undefined {
  if (!name) return undefined;
  if (name === 'ansi-truecolor') return `rgb(${truecolor})`;
  if (!name.startsWith('ansi-palette-')) return `var(--${name.replace('bright-', '')})`;
  const index = Number(name.slice('ansi-palette-'.length)) - 16;
  const levels = [36, 6, 1].map((unit) =>
    index < 216 ? CUBE[Math.floor(index / unit) % 6] : 10 * index - 2152,
  );
  return `rgb(${levels.join()})`;
}

function spansOf(raw: string): (VNode | string)[] {
  // A carriage return starts a new line, so that nothing is written over.
  const pieces = raw
    .replace(FILLER, '')
    .replace(/\r+\n?/g, '\n')
    .split(COLOUR);
  const cleaned = pieces.map((piece, at) =>
    at % 2 === 0 ? visible(piece) : at < 2 * COLOUR_CHANGES_MAX ? piece : '',
  );
  return Anser.ansiToJson(cleaned.join(''), { use_classes: true, remove_empty: true }).map((span) => {
    if (!span.was_processed) return span.content;
    const classes = span.decorations.filter((name) => DECORATIONS.includes(name));
    // The style sheet keeps any pair of these two readable.
    const style = {
      '--ink': cssColour(span.fg, span.fg_truecolor),
      '--paper': cssColour(span.bg, span.bg_truecolor),
    };
    return (
      <span class={[...classes, span.fg ? 'ink' : '', span.bg ? 'paper' : ''].join(' ')} style={style}>
        {span.content}
      </span>
    );
  });
}

export function Terminal({ text }: { text: string }): VNode {
  return useMemo(() => <pre>{spansOf(text)}</pre>, [text]);
}

export function withoutColours(text: string): string {
  return text.replace(FILLER, '').replace(new RegExp(COLOUR, 'g'), '');
}
