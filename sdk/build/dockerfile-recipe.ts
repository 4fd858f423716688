// What each instruction of a Dockerfile means.
import {
  jsonWords,
  parseDockerfile,
  WITHOUT_EFFECT,
  wordsOf,
  type Heredoc,
  type Instruction,
} from './dockerfile.js';
import {
  checkStep,
  destinationFrom,
  workdirFrom,
  type Copy,
  type Recipe,
  type Run,
  type Settings,
  type Source,
  type Step,
} from './recipe.js';
import { locatedAt, Refusal } from './refusal.js';
import { expand, expandHeredoc, splitWords, type Variables } from './words.js';

/** What commands get in an image that sets none. */
const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
/** In memory, so that no layer holds it. */
const SCRIPT_PATH = '/dev/shm/rollbox-heredoc';
const PLATFORM_ARG = /^(TARGET|BUILD)(PLATFORM|OS|ARCH)$/;
const REMOTE = /^([a-z][a-z0-9+.-]*:\/\/|git@)/i;

function contentOf({ opener, body }: Heredoc): string {
  return opener.includes('<<-') ? body.replace(/^\t+/gm, '') : body;
}

function modeOf(text: string): number {
  if (/^0*[0-7]{1,4}$/.test(text)) return parseInt(text, 8);
  throw new Refusal(`--chmod takes an octal mode such as 755, not ${JSON.stringify(text)}.`);
}

/** The state that instructions hand on: before FROM, and again after it. */
class Stage {
  readonly args = new Map<string, string>();
  #shell: readonly string[] = ['/bin/sh', '-c'];
  #notes: string[] = [];

  constructor(
    private readonly escape: string,
    private readonly given: Variables,
    /** The values of the ARGs before FROM. */
    private readonly outer: Variables,
    private settings: Settings,
  ) {}

  expand(word: string): string {
    return expand(word, this.#variables(), this.escape);
  }

  read(instruction: Instruction): Step {
    const { place, text } = instruction;
    try {
      this.#notes = [];
      const work = this.#apply(instruction) ?? null;
      return checkStep({ place, text, work, settings: this.settings, notes: this.#notes });
    } catch (error) {
      throw locatedAt(place, error);
    }
  }

  #variables(): Variables {
    return new Map([['PATH', DEFAULT_PATH], ...this.args, ...Object.entries(this.settings.env)]);
  }

  #apply(instruction: Instruction): Step['work'] | void {
    const { keyword, rest } = instruction;
    if (WITHOUT_EFFECT.includes(keyword))
      return void this.#notes.push(`${keyword} has no effect on a sandbox.`);
    if (keyword === 'RUN') return this.#run(instruction);
    if (keyword === 'COPY' || keyword === 'ADD') return this.#copy(instruction);
    if (keyword === 'ARG') return this.#declare(rest);
    if (keyword === 'ENV') return this.#change({ env: { ...this.settings.env, ...this.#assignments(rest) } });
    if (keyword === 'SHELL') {
      this.#shell = jsonWords(rest) ?? [];
      if (this.#shell.length === 0) throw new Refusal('SHELL takes a JSON array, as in ["/bin/bash", "-c"].');
      return;
    }
    const value = this.expand(rest);
    if (value === '') throw new Refusal(`${keyword} ${rest} is empty once it is expanded.`);
    if (keyword === 'USER') return this.#change({ user: value });
    this.#change({ workdir: workdirFrom(this.settings, value) });
    return { kind: 'workdir' };
  }

  #change(changes: Partial<Settings>): void {
    this.settings = { ...this.settings, ...changes };
  }

  #declare(rest: string): void {
    for (const word of splitWords(rest, this.escape)) {
      const [, name = '', fallback] = /^([^=]*)(?:=(.*))?$/s.exec(word) ?? [];
      if (name === '') throw new Refusal('ARG takes NAME or NAME=default.');
      const value =
        this.given.get(name) ?? (fallback === undefined ? this.outer.get(name) : this.expand(fallback));
      if (value !== undefined) this.args.set(name, value);
      else if (PLATFORM_ARG.test(name)) this.#notes.push(`${name} has no value unless you give it one.`);
    }
  }

  /** All values see the variables as they were before the instruction. */
  #assignments(rest: string): Record<string, string> {
    const words = splitWords(rest, this.escape);
    const [first = ''] = words;
    if (!first.includes('=') && words.length > 1) {
      return { [this.expand(first)]: this.expand(rest.slice(first.length).trim()) };
    }
    return Object.fromEntries(
      words.map((word) => {
        const split = word.indexOf('=');
        if (split < 1) throw new Refusal(`ENV takes NAME=value, not ${word}. Quote a value that has spaces.`);
        return [this.expand(word.slice(0, split)), this.expand(word.slice(split + 1))];
      }),
    );
  }

  #run({ flags, rest, heredocs }: Instruction): Run {
    const run = {
      kind: 'run',
      args: Object.fromEntries(this.args),
      user: this.settings.user,
      ...(flags.get('network') === 'none' && { offline: true as const }),
    } as const;
    const words = jsonWords(rest);
    if (words?.length === 0) throw new Refusal('RUN needs a command.');
    if (words) return { ...run, command: words };
    const [first] = heredocs;
    if (first && wordsOf(rest, '\\').length === 1) {
      const script = contentOf(first);
      if (script.startsWith('#!')) return { ...run, command: [SCRIPT_PATH], script };
      return { ...run, command: [...this.#shell, script] };
    }
    const bodies = heredocs.map(({ body, name }) => `\n${body}${name}`);
    return { ...run, command: [...this.#shell, rest + bodies.join('')] };
  }

  #copy({ keyword, flags, rest, heredocs }: Instruction): Copy {
    const words = jsonWords(rest) ?? wordsOf(rest, this.escape);
    if (words.length < 2) throw new Refusal(`${keyword} needs a source and a destination.`);
    const waiting = [...heredocs];
    const sources = words.slice(0, -1).map((word): Source => {
      const heredoc = word === waiting[0]?.opener ? waiting.shift() : undefined;
      if (heredoc) {
        const text = contentOf(heredoc);
        return {
          name: heredoc.name,
          text: /['"\\]/.test(word) ? text : expandHeredoc(text, this.#variables()),
        };
      }
      const pattern = this.expand(word);
      if (!REMOTE.test(pattern)) return { pattern };
      throw new Refusal(`${keyword} cannot fetch ${word}. Download it into the context.`, 'unsupported');
    });
    if (waiting.length > 0) throw new Refusal('A heredoc cannot be the destination.');
    const [chown, chmod] = ['chown', 'chmod'].map((flag) => this.expand(flags.get(flag) ?? ''));
    return {
      kind: 'copy',
      sources,
      to: destinationFrom(this.settings, this.expand(words.at(-1) ?? '')),
      // In --chown, a number alone is the group's too.
      owner: chown ? chown.replace(/^\d+$/, '$&:$&') : null,
      mode: chmod ? modeOf(chmod) : null,
      unpacksArchives: keyword === 'ADD',
    };
  }
}

function baseName({ place, rest }: Instruction, outer: Stage, escape: string): string {
  try {
    const [name = '', as, ...more] = splitWords(rest, escape);
    if (as !== undefined && (as.toUpperCase() !== 'AS' || more.length !== 1)) {
      throw new Refusal('FROM takes one image, and optionally "AS name".');
    }
    const from = outer.expand(name);
    if (from === '') throw new Refusal(`FROM ${name} is empty once it is expanded. Give the ARG a value.`);
    return from;
  } catch (error) {
    throw locatedAt(place, error);
  }
}

export function dockerfileRecipe(text: string, file: string, args: Readonly<Record<string, string>>): Recipe {
  const { escape, instructions } = parseDockerfile(text, file);
  const given = new Map(Object.entries(args));
  const start = instructions.findIndex(({ keyword }) => keyword === 'FROM');
  const from = instructions[start] as Instruction;
  const outer = new Stage(escape, given, new Map(), { env: {}, user: 'root', workdir: '/' });
  const notes = instructions.slice(0, start).flatMap((instruction) => outer.read(instruction).notes);
  if (from.flags.has('platform'))
    notes.push("FROM --platform has no effect: images are for the node's platform.");
  const declared = instructions
    .flatMap(({ keyword, rest }) => (keyword === 'ARG' ? splitWords(rest, escape) : []))
    .map((word) => word.split('=')[0]);
  for (const name of given.keys()) {
    if (!declared.includes(name)) notes.push(`No ARG declares ${name}, so its value is not used.`);
  }
  return {
    from: baseName(from, outer, escape),
    place: from.place,
    notes,
    stepsOn(base) {
      const stage = new Stage(escape, given, outer.args, base);
      return instructions.slice(start + 1).map((instruction) => stage.read(instruction));
    },
  };
}
