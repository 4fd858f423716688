// The manual's code blocks, and what the comment above each says to do with it. docs/testing.md lists the comments.
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { CHECKOUT } from '../../../testing/test-node.js';

const RUNNABLE = ['ts', 'js', 'python', 'sh'];
/** A name that is in neither list is refused, so that no example escapes as `bash` or `py`. */
const DATA = ['', 'dockerfile', 'ini', 'json', 'jsonl', 'mermaid', 'text', 'yaml'];
const OPTIONS = ['long', 'vm', 'on a terminal', 'a command fails'] as const;
type Option = (typeof OPTIONS)[number];

export interface Block {
  readonly page: string;
  /** As in `docs/sdk.md:12`. */
  readonly place: string;
  readonly language: string;
  readonly code: string;
  readonly use: 'run' | 'saved as' | 'run by' | 'not run' | 'data';
  /** The path, the test, the reason or the options. */
  readonly detail: string;
}

const optionsOf = ({ detail }: Block): string[] => (detail ? detail.split(', ') : []);
export const has = (block: Block, option: Option): boolean => optionsOf(block).includes(option);

export function blocksIn(page: string, markdown: string): Block[] {
  const fences = markdown.matchAll(/^(?:<!-- ([^\n]*) -->\n+)? *```([^\n]*)\n(.*?)^ *```$/dgms);
  return [...fences].map((fence) => {
    const [, comment = '', language, code] = fence;
    const place = `${page}:${markdown.slice(0, fence.indices![2]![0]).split('\n').length}`;
    const [, use = 'data', detail = ''] =
      /^(saved as|run by|not run):? (.+)$/.exec(comment) ?? /^(run)(?:: (.+))?$/.exec(comment) ?? [];
    const block = { page, place, language, code, use, detail } as Block;
    const known = use === 'run' ? RUNNABLE : use === 'data' ? DATA : [...RUNNABLE, ...DATA];
    if (!known.includes(language) || (use === 'run' && !optionsOf(block).every(isOption))) {
      throw new Error(`${place} needs a language and a comment of those that docs/testing.md lists.`);
    }
    return block;
  });
}

function isOption(word: string): boolean {
  return OPTIONS.some((option) => option === word);
}

export function manualBlocks(): Block[] {
  const pages = readdirSync(join(CHECKOUT, 'docs')).filter((file) => file.endsWith('.md'));
  return ['README.md', ...pages.sort().map((file) => `docs/${file}`)].flatMap((page) =>
    blocksIn(page, readFileSync(join(CHECKOUT, page), 'utf8')),
  );
}

export function examplesOf(tier: 'short' | 'long' | 'vm'): Block[] {
  const tierOf = (block: Block): string => (has(block, 'vm') ? 'vm' : has(block, 'long') ? 'long' : 'short');
  return manualBlocks().filter((block) => block.use === 'run' && tierOf(block) === tier);
}
