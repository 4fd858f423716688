import type { Test } from 'tap';
import { PARTS, backendContract } from '../../testing/contract.js';
import { ownMachineStore } from '../../microvm/testing/own-store.js';
import { TestMachines } from '../../testing/test-machines.js';
import { VmBackend } from '../backend.js';

export async function testPart(t: Test, part: keyof typeof PARTS): Promise<void> {
  const { backend } = await TestMachines.open(t, VmBackend, { store: await ownMachineStore(t) });
  await backendContract(t, () => backend, PARTS[part]);
}
