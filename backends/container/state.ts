// What a later daemon must know of a sandbox, beyond what the journal and the guest tell it.
import { join } from 'node:path';
import { z } from 'zod';
import { publishJson } from '../host/publish.js';
import { readRecord, recordHead } from '../host/records.js';
import { NO_KILLS, killLedger } from './memory-verdict.js';

export const STATE_FILE = 'state.json';

const sandboxState = z.object({ incarnation: z.int(), memory: killLedger });
export type SandboxState = z.infer<typeof sandboxState>;

/** The launcher writes this, before the guest exists. */
export function firstState(incarnation: number): string {
  return JSON.stringify({ ...recordHead(), incarnation, memory: NO_KILLS });
}

export function readState(folder: string): Promise<SandboxState | null> {
  return readRecord(join(folder, STATE_FILE), sandboxState);
}

export function saveState(folder: string, state: SandboxState): Promise<void> {
  return publishJson(join(folder, STATE_FILE), { ...recordHead(), ...state });
}
