import type { Test } from 'tap';
import { PARTS, backendContract } from '../../testing/contract.js';
import { ownMachineStore } from './own-store.js';
import { TestMicrovms } from './test-backend.js';

export async function testPart(t: Test, part: keyof typeof PARTS): Promise<void> {
  const { backend } = await TestMicrovms.open(t, { store: await ownMachineStore(t) });
  await backendContract(t, () => backend, PARTS[part]);
}
