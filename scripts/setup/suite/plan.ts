import { existsSync, readdirSync } from 'node:fs';
import { join, relative, resolve } from 'node:path';
import { PYTHON_SDK, pythonPath, type PythonTier } from '../python.js';

export interface Job {
  /** The source file's path, or the name of a check. */
  readonly name: string;
  /** Default: `node`. */
  readonly program?: string;
  /** Where it runs, within the checkout. */
  readonly folder?: string;
  readonly args: readonly string[];
  /** A test file speaks TAP. A check is one test, and its exit code says how it went. */
  readonly kind: 'file' | 'check';
}

const CHECKS: readonly Job[] = [
  { kind: 'check', name: 'eslint', args: ['node_modules/eslint/bin/eslint.js', '--max-warnings=0', '.'] },
  { kind: 'check', name: 'prettier', args: ['node_modules/prettier/bin/prettier.cjs', '--check', '.'] },
  { kind: 'check', name: 'tsc', args: ['node_modules/typescript/bin/tsc', '--noEmit'] },
  {
    kind: 'check',
    name: 'tsc-page',
    args: ['node_modules/typescript/bin/tsc', '--project', 'scripts/ui/page'],
  },
];

const LONG_FLAG = '--long';
/** These run whole suites under emulation, benchmarks or large libraries, and would take CI past its time. */
export const isLong = ({ name }: Job): boolean => /\.long\.test\.ts$|_long\.py$/.test(name);

function pythonJobs(root: string): { checks: Job[]; files: Job[] } {
  const tests = join(root, PYTHON_SDK, 'tests');
  if (!existsSync(tests)) return { checks: [], files: [] };
  const job = (kind: Job['kind'], name: string, ...args: string[]): Job => ({
    kind,
    name,
    program: pythonPath(root),
    folder: PYTHON_SDK,
    args: ['-m', ...args],
  });
  const pytest = ['pytest', '-p', 'no:terminal', '-p', 'tests.tap_report'];
  return {
    checks: [
      job('check', 'ruff-check', 'ruff', 'check'),
      job('check', 'ruff-format', 'ruff', 'format', '--check'),
      job('check', 'mypy', 'mypy'),
    ],
    files: readdirSync(tests)
      .filter((file) => /^test_.*\.py$/.test(file))
      .sort()
      .map((file) => job('file', `${PYTHON_SDK}/tests/${file}`, ...pytest, `tests/${file}`)),
  };
}

/** Which Python packages the jobs need. The benchmark's tests need some, whatever else runs. */
export function pythonTierOf(jobs: readonly Job[]): PythonTier {
  const inPython = jobs.filter(({ folder }) => folder === PYTHON_SDK);
  return inPython.some(isLong) ? 'long' : inPython.length > 0 ? 'test' : 'bench';
}

/**
 * With no paths, every check and every test file. A path names a test file or a folder, in source or in dist/.
 * Long files run only with `--long`, or when they are named.
 */
export function planSuite(root: string, args: readonly string[], cwd: string): Job[] {
  const paths = args.filter((arg) => arg !== LONG_FLAG);
  const isWanted = (job: Job): boolean => args.includes(LONG_FLAG) || !isLong(job);
  const dist = join(root, 'dist');
  const files = (existsSync(dist) ? readdirSync(dist, { recursive: true, encoding: 'utf8' }) : [])
    .filter((file) => file.endsWith('.test.js'))
    .sort()
    .map((file): Job => ({ kind: 'file', name: file.replace(/js$/, 'ts'), args: [join('dist', file)] }));
  if (files.length === 0) throw new Error('The build made no test files.');
  const python = pythonJobs(root);
  files.push(...python.files);
  if (paths.length === 0) return [...CHECKS, ...python.checks, ...files.filter(isWanted)];

  const chosen = paths.flatMap((path) => {
    const source = relative(root, resolve(cwd, path))
      .replace(/^dist(\/|$)/, '')
      .replace(/\.js$/, '.ts');
    const matches = files.filter(
      (job) => job.name === source || (isWanted(job) && (source === '' || job.name.startsWith(`${source}/`))),
    );
    if (matches.length === 0)
      throw new Error(`No test file is at ${path}. Name a *.test.ts file, a test_*.py file or a folder.`);
    return matches;
  });
  return [...new Set(chosen)];
}
