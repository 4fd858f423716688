// How a call's code is built and run. Callers can give a definition of their own wherever a name will do.
import { z } from 'zod';
import * as field from './fields.js';

const WORDS_MAX = 1024;
const MODULES_MAX = 256;

const word = field.systemText(16 * 1024);
const argv = z
  .array(word)
  .min(1)
  .max(WORDS_MAX)
  .refine(([program]) => program !== '', 'must begin with a program');
const modules = z
  .array(z.string().regex(/^[A-Za-z_][\w.]{0,127}$/, "must be a module's name"))
  .max(MODULES_MAX);

export const languageDefinition = z
  .strictObject({
    /** Where the code is written. */
    file: field.path,
    compile: argv.nullish(),
    run: argv,
    /** For a Python: `run` is started ahead of time, imports these modules, and is forked for each call. */
    preload: modules.nullish(),
    /** The same, for calls whose code imports them. */
    preloadIfUsed: modules.nullish(),
  })
  .refine(
    ({ file, compile, run, preload, preloadIfUsed }) =>
      preload ? !compile && run.length === 2 && run[1] === file : !preloadIfUsed,
    'with "preload", "run" must be a Python and the file, and there is no "compile"; "preloadIfUsed" needs "preload"',
  );

type Words = readonly string[];
export interface Language {
  readonly file: string;
  readonly compile?: Words | null;
  readonly run: Words;
  readonly preload?: Words | null;
  readonly preloadIfUsed?: Words | null;
}

export const LANGUAGES = {
  python: {
    file: 'main.py',
    run: ['python3', 'main.py'],
    preload: [
      ...['bisect', 'collections', 'copy', 'functools', 'heapq', 'itertools', 'json', 'math'],
      ...['operator', 'random', 're', 'string', 'typing'],
    ],
    preloadIfUsed: ['numpy'],
  },
  bash: { file: 'main.sh', run: ['bash', 'main.sh'] },
  c: { file: 'main.c', compile: ['gcc', '-O2', '-pipe', '-o', 'main', 'main.c', '-lm'], run: ['./main'] },
  cpp: {
    file: 'main.cpp',
    compile: ['g++', '-O2', '-pipe', '-std=gnu++17', '-o', 'main', 'main.cpp'],
    run: ['./main'],
  },
  javascript: { file: 'main.js', run: ['node', 'main.js'] },
} as const satisfies Record<string, Language>;

const ALIASES: Readonly<Record<string, keyof typeof LANGUAGES>> = {
  python3: 'python',
  'c++': 'cpp',
  js: 'javascript',
};

export function languageNamed(name: string): Language | null {
  const known = Object.hasOwn(ALIASES, name) ? (ALIASES[name] as string) : name;
  return Object.hasOwn(LANGUAGES, known) ? LANGUAGES[known as keyof typeof LANGUAGES] : null;
}
