import js from '@eslint/js';
import globals from 'globals';
import typescript from 'typescript-eslint';

const tests = ['**/*.test.ts', '**/testing/**'];

/** The import rule: which other top-level folders each one may import. */
const mayImport = {
  actors: [],
  journal: ['actors'],
  backends: ['actors'],
  sdk: ['actors'],
  sim: ['actors', 'journal', 'backends', 'sdk'],
};

function importRule(folder) {
  const closed = [...Object.keys(mayImport), 'scripts'].filter(
    (other) => other !== folder && !mayImport[folder].includes(other),
  );
  const patterns = [
    {
      regex: `^(\\.\\./)+(${closed.join('|')})/`,
      message: `${folder}/ may import only: ${mayImport[folder].join(', ') || 'itself'}.`,
    },
  ];
  if (folder === 'actors') {
    patterns.push({
      regex:
        '^(?!\\.|(zod|xstate|msgpackr|p-limit|bcryptjs|ipaddr\\.js|node:crypto|node:assert/strict|node:util)$)',
      message: 'actors/ does no I/O of its own: use a port.',
    });
  }
  if (folder === 'sdk') patterns.push({ regex: 'sqlite', message: 'The client never loads SQLite.' });
  return {
    files: [`${folder}/**`],
    ignores: tests,
    rules: { 'no-restricted-imports': ['error', { patterns }] },
  };
}

export default typescript.config(
  { ignores: ['dist', '.cache', '.tap', '**/.venv'] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: {
      eqeqeq: ['error', 'always', { null: 'ignore' }],
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true, argsIgnorePattern: '^_' }],
    },
  },
  {
    files: ['**/*.{ts,tsx}'],
    ignores: tests,
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-module-boundary-types': 'error',
      '@typescript-eslint/no-floating-promises': 'error',
      '@typescript-eslint/await-thenable': 'error',
    },
  },
  ...Object.keys(mayImport).map(importRule),
  {
    files: ['scripts/ui/page/**'],
    rules: {
      'no-restricted-syntax': [
        'error',
        { selector: '[name=/^(dangerouslySetInnerHTML|innerHTML|outerHTML)$/]', message: 'Text stays text.' },
      ],
    },
  },
  {
    files: ['actors/**'],
    ignores: tests,
    rules: {
      'no-restricted-globals': [
        'error',
        'setTimeout',
        'setInterval',
        'setImmediate',
        'process',
        'performance',
      ],
      'no-restricted-properties': [
        'error',
        { object: 'Date', property: 'now' },
        { object: 'Math', property: 'random' },
      ],
    },
  },
);
