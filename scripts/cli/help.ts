// Words that the help of several commands shares.
export const JSON_HELP = 'print JSON';

export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}
