import type { Test } from 'tap';
import { PARTS, backendContract } from '../../testing/contract.js';
import { TestMachines } from '../../testing/test-machines.js';
import { MicrovmBackend } from '../backend.js';
import { ownMachineStore } from './own-store.js';

export async function testPart(t: Test, part: keyof typeof PARTS): Promise<void> {
  const { backend } = await TestMachines.open(t, MicrovmBackend, { store: await ownMachineStore(t) });
  await backendContract(t, () => backend, PARTS[part]);
}
