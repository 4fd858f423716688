import type { Test } from 'tap';
import { PARTS, backendContract } from '../../testing/contract.js';
import { ownMachineStore } from '../../microvm/testing/own-store.js';
import { TestVms } from './test-backend.js';

export async function testPart(t: Test, part: keyof typeof PARTS): Promise<void> {
  const { backend } = await TestVms.open(t, { store: await ownMachineStore(t) });
  await backendContract(t, () => backend, PARTS[part]);
}
