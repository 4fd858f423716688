// References to images in registries: HOST[:PORT]/REPOSITORY[:TAG][@DIGEST].

export interface Reference {
  /** In lower case, with its port if it has one. */
  readonly registry: string;
  readonly repository: string;
  /** "latest" if the text has neither a tag nor a digest. */
  readonly tag: string | null;
  readonly digest: string | null;
}

export const REGISTRY_PREFIX = 'docker://';

const LABEL = '[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?';
const PART = '[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*';
const REFERENCE = new RegExp(
  `^(${LABEL}(?:\\.${LABEL})*(?::\\d{1,5})?)/(${PART}(?:/${PART})*)(?::(\\w[\\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?$`,
);
const REFERENCE_CHARS = 512;

/** Null unless the text begins with a registry's host: there is no default registry for a typo to reach. */
export function parseReference(text: string): Reference | null {
  if (text.length > REFERENCE_CHARS) return null;
  const bare = text.startsWith(REGISTRY_PREFIX) ? text.slice(REGISTRY_PREFIX.length) : text;
  const [, host, repository, tag, digest] = REFERENCE.exec(bare) ?? [];
  if (!host || !repository || !/[.:]|^localhost$/.test(host)) return null;
  return {
    registry: host.toLowerCase(),
    repository,
    tag: tag ?? (digest ? null : 'latest'),
    digest: digest ?? null,
  };
}

export function isLoopback(registry: string): boolean {
  return /^(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3})(:\d+)?$/.test(registry);
}
