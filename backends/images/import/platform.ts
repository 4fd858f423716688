// Which machines an image is for.
import { failure } from '../../../actors/protocol/errors.js';

export interface Platform {
  readonly os: string;
  readonly architecture: string;
  readonly variant?: string | null;
}

/** Where OCI's names differ from Node's. */
const ARCHITECTURES: Record<string, string> = { x64: 'amd64', ia32: '386', ppc64: 'ppc64le' };
/** What every machine of its architecture can run. */
const BASELINES = ['', 'v1', 'v8'];

export function hostPlatform(): Platform {
  return { os: 'linux', architecture: ARCHITECTURES[process.arch] ?? process.arch };
}

export function parsePlatform(text: string): Platform {
  const [, architecture, variant] = /^linux\/(\w+)(?:\/([\w.]+))?$/.exec(text) ?? [];
  if (architecture) return { os: 'linux', architecture, variant };
  throw failure('invalid', `${JSON.stringify(text)} is not a platform. Write it as in linux/arm64.`);
}

export function platformText({ os, architecture, variant }: Platform): string {
  return [os, architecture, variant].filter(Boolean).join('/');
}

export function sameMachine(one: Platform, other: Platform): boolean {
  return one.os === other.os && one.architecture === other.architecture;
}

/** The entry of an index that suits `wanted` best. One that names no platform suits any. */
export function choosePlatform<T extends { platform?: Platform | null }>(
  entries: readonly T[],
  wanted: Platform,
): T {
  const fitting = entries.filter(({ platform }) => platform && sameMachine(platform, wanted));
  const variants = wanted.variant ? [wanted.variant, ''] : BASELINES;
  const chosen =
    variants.flatMap((variant) =>
      fitting.filter(({ platform }) => (platform?.variant ?? '') === variant),
    )[0] ??
    (wanted.variant ? undefined : fitting[0]) ??
    entries.find(({ platform }) => !platform);
  if (chosen) return chosen;
  const offered = entries.map(({ platform }) => platformText(platform!)).join(', ') || 'none';
  throw failure('unsupported', `It has no image for ${platformText(wanted)}. Its platforms: ${offered}.`);
}
