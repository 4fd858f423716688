// A real full-VM backend in a home of its own, removed with the test.
import type { Test } from 'tap';
import { SILENT } from '../../../actors/ports/world.js';
import { TestBackend } from '../../container/testing/test-backend.js';
import { machineSite } from '../../host/qemu/qemu-process.js';
import { VmBackend } from '../backend.js';

export class TestVms {
  backend: VmBackend;

  private constructor(readonly containers: TestBackend) {}

  static async open(t: Test, { store }: { store?: string } = {}): Promise<TestVms> {
    const made = new TestVms(await TestBackend.prepare(t, { store }));
    // Teardowns run in reverse, so this comes before the home's removal.
    t.teardown(() => made.backend.close());
    await made.reopen();
    return made;
  }

  get home(): string {
    return this.containers.home;
  }

  /** As a new daemon would. */
  async reopen(): Promise<void> {
    await this.backend?.close();
    await this.containers.reopen();
    this.backend = new VmBackend({ site: machineSite(this.containers.backend, SILENT) });
  }
}
