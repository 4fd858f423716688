// Dockerfiles name images as Docker does, with the registry and the tag left out. The store's names are exact.

export const beginsWithHost = (name: string): boolean => /^(localhost|[^/]*[.:][^/]*)\//.test(name);

/** The names under which the store may have what FROM means, the closest first. */
export function spellingsOf(name: string): string[] {
  if (name === 'scratch' || name.startsWith('sha256:')) return [name];
  const bare = name.replace(/:latest$/, '');
  const tags = /[:@][^/]*$/.test(bare) ? [name] : [name, bare === name ? `${name}:latest` : bare];
  if (beginsWithHost(name)) return tags;
  // Podman puts "localhost/" before the names of what it builds.
  const prefixes = ['', 'localhost/', name.includes('/') ? 'docker.io/' : 'docker.io/library/'];
  return prefixes.flatMap((prefix) => tags.map((tagged) => prefix + tagged));
}
