// The container backend's tests, in batches of a few minutes under emulation.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { PARTS } from '../../testing/contract.js';
import { CHECKOUT } from './test-backend.js';

const FOLDER = 'backends/container';
const file = (name: string): string => `${FOLDER}/${name}.test.ts`;

const CONTRACT = file('contract');
const COMMAND_PARTS = ['commands', 'sessions'];
const MEMORY = [file('overcommit'), 'backends/host/swap.test.ts', file('limits')];
const STORAGE = ['snapshot', 'disk', 'layers', 'shared-store'].map(file);

/** A new file, or a new part of the contract, falls into one of these by itself. */
export const V2_JOBS = {
  commands: [[CONTRACT, ...COMMAND_PARTS].join(' ')],
  contract: [[CONTRACT, ...Object.keys(PARTS).filter((part) => !COMMAND_PARTS.includes(part))].join(' ')],
  memory: MEMORY,
  storage: STORAGE,
  others: readdirSync(join(CHECKOUT, FOLDER))
    .map((name) => `${FOLDER}/${name}`)
    .filter((path) => path.endsWith('.test.ts') && !path.endsWith('.long.test.ts'))
    .filter((path) => ![CONTRACT, ...MEMORY, ...STORAGE].includes(path)),
};
