/** Edits between two words, where swapping two neighbours is one. */
function distance(a: string, b: string): number {
  const rows: number[][] = [];
  const at = (i: number, j: number): number => (i < 0 || j < 0 ? Math.max(i, j) + 1 : (rows[i]?.[j] ?? 0));
  for (let i = 0; i < a.length; i++) {
    const row: number[] = (rows[i] = []);
    for (let j = 0; j < b.length; j++) {
      const swap = a[i] === b[j - 1] && a[i - 1] === b[j] ? at(i - 2, j - 2) + 1 : Infinity;
      row[j] = Math.min(at(i - 1, j) + 1, at(i, j - 1) + 1, at(i - 1, j - 1) + Number(a[i] !== b[j]), swap);
    }
  }
  return at(a.length - 1, b.length - 1);
}

/** The known word that `word` most likely stands for: mistyped, in another case, or without its unit. */
export function likelySpelling(word: string, known: readonly string[]): string | null {
  const plain = (text: string): string => text.toLowerCase().replace(/[^a-z0-9]/g, '');
  const typed = plain(word.slice(0, 64));
  const scored = known.map((candidate) => {
    const stem = plain(candidate.replace(/(Ms|Mb|Max)$/, ''));
    const sharesStem = typed.length >= 3 && (typed.startsWith(stem) || stem.startsWith(typed));
    return { candidate, edits: Math.min(distance(typed, plain(candidate)), sharesStem ? 1.5 : Infinity) };
  });
  const [best] = scored.sort((a, b) => a.edits - b.edits);
  return best && best.edits <= (typed.length > 4 ? 2 : 1.5) ? best.candidate : null;
}
