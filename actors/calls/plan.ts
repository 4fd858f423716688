// What a call asks of a cell, after defaults.
import type { CellSpec, RunLimits } from '../ports/cells.js';
import { CALL_DEFAULTS, type CallProgram } from '../protocol/calls.js';
import type { Language } from '../protocol/languages.js';
import { DEFAULTS } from '../protocol/limits.js';
import type { ResolvedImage } from '../protocol/options.js';

/** Python, or a library that it may have loaded, reads these as it starts. They call for a cell of their own. */
const READ_AT_START =
  /^(PYTHON|LC_|LD_|MALLOC_|GLIBC_|OMP_|OPENBLAS_|MKL_|NPY_|NUMPY_)|^(LANG|LANGUAGE|TZ|PATH|HOME)$/;
/** A file there may replace what a warm interpreter has loaded already. */
const AMONG_MODULES = /\/(python[\d.]*|(site|dist)-packages)\//;

export function bytesOf(data: string | Uint8Array | null | undefined): Uint8Array {
  return data instanceof Uint8Array ? data : Buffer.from(data ?? '');
}

function textOf(data: string | Uint8Array): string {
  return typeof data === 'string'
    ? data
    : Buffer.from(data.buffer, data.byteOffset, data.length).toString('latin1');
}

function usedModules(program: CallProgram, candidates: readonly string[]): string[] {
  const sources = Object.entries(program.files ?? {}).filter(([path]) => path.endsWith('.py'));
  const texts = [program.code, ...sources.map(([, content]) => content)].map(textOf);
  // Code that sets variables may do so for the import's sake, and must then come before it.
  if (texts.some((text) => text.includes('environ'))) return [];
  return candidates.filter((name) =>
    texts.some((text) => text.includes(`import ${name}`) || text.includes(`from ${name}`)),
  );
}

export function cellSpecOf(program: CallProgram, language: Language, image: ResolvedImage): CellSpec {
  if (!language.preload || Object.keys(program.files ?? {}).some((path) => AMONG_MODULES.test(path))) {
    return { image, env: {}, python: null };
  }
  const early = Object.entries(program.env ?? {}).filter(([name]) => READ_AT_START.test(name));
  const preload = [...language.preload, ...usedModules(program, language.preloadIfUsed ?? [])];
  return { image, env: Object.fromEntries(early.sort()), python: { argv: language.run, preload } };
}

export function runLimitsOf(program: CallProgram): RunLimits {
  const memoryMb = program.memoryMb ?? DEFAULTS.memoryMb;
  return {
    timeoutMs: program.timeoutMs ?? CALL_DEFAULTS.timeoutMs,
    cpuTimeoutMs: program.cpuTimeoutMs ?? null,
    outputBytesMax: program.outputBytesMax ?? DEFAULTS.outputBytesMax,
    cpus: program.cpus ?? DEFAULTS.cpus,
    memoryMb,
    // Files are in memory. When they have filled their share, the program must still have room to say so.
    diskMb: program.diskMb ?? memoryMb / 2,
    processesMax: program.processesMax ?? CALL_DEFAULTS.processesMax,
  };
}

/** Limits that are meant for the program never make the compiler's tighter than the defaults. */
export function compileLimitsOf(program: CallProgram): RunLimits {
  const asked = runLimitsOf(program);
  const usual = runLimitsOf({
    ...program,
    memoryMb: null,
    diskMb: null,
    processesMax: null,
    outputBytesMax: null,
  });
  const most = (name: 'memoryMb' | 'diskMb' | 'processesMax' | 'outputBytesMax'): number =>
    Math.max(asked[name], usual[name]);
  return {
    ...{ timeoutMs: program.compileTimeoutMs ?? CALL_DEFAULTS.compileTimeoutMs, cpuTimeoutMs: null },
    ...{ cpus: asked.cpus, memoryMb: most('memoryMb'), diskMb: most('diskMb') },
    ...{ processesMax: most('processesMax'), outputBytesMax: most('outputBytesMax') },
  };
}

export function matches(stdout: Uint8Array, expected: string | Uint8Array): boolean {
  const trimmed = (bytes: Uint8Array): string => {
    const lines = textOf(bytes).split('\n');
    for (const [at, line] of lines.entries()) {
      let end = line.length;
      while (end > 0 && ' \t\r'.includes(line.charAt(end - 1))) end--;
      lines[at] = line.slice(0, end);
    }
    while (lines.at(-1) === '') lines.pop();
    return lines.join('\n');
  };
  return trimmed(stdout) === trimmed(bytesOf(expected));
}
