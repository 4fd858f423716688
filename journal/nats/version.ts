/** Older clusters store both of two racing conditional appends, and can lose data in a crash. */
export const CLUSTER_VERSION_MIN = '2.10.23';

/** Compares the first three numbers in each text. One that holds no version is never new enough. */
export function isAtLeast(version: string, minimum: string): boolean {
  const [have, need] = [version, minimum].map((text) =>
    /(\d+)\.(\d+)\.(\d+)/.exec(text)?.slice(1).map(Number),
  );
  if (!have || !need) return false;
  return (have.map((part, at) => part - need[at]!).find((difference) => difference !== 0) ?? 0) >= 0;
}
