/** docs/limits.md states them. */
export const BUILD_LIMITS = {
  /** A Dockerfile, or an ignore file. */
  textBytes: 1 << 20,
  steps: 2000,
  /** How deep `${a:-${b}}` nests. */
  nesting: 32,
  /** Files, folders and links that one step looks at. */
  entries: 1_000_000,
  /** What one step copies. It passes through the journal of that step's sandbox. */
  copiedBytes: 3 * 2 ** 30,
} as const;
