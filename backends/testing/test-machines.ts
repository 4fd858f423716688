// A real backend of virtual machines in a home of its own, removed with the test.
import type { Test } from 'tap';
import { SILENT } from '../../actors/ports/world.js';
import { TestBackend } from '../container/testing/test-backend.js';
import { type MachineSite, machineSite } from '../host/qemu/qemu-process.js';

export class TestMachines<B extends { close(): Promise<void> }> {
  backend: B;

  private constructor(
    readonly containers: TestBackend,
    private readonly Kind: new (options: { site: MachineSite }) => B,
  ) {}

  static async open<B extends { close(): Promise<void> }>(
    t: Test,
    Kind: new (options: { site: MachineSite }) => B,
    { store }: { store?: string } = {},
  ): Promise<TestMachines<B>> {
    const made = new TestMachines(await TestBackend.prepare(t, { store }), Kind);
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
    this.backend = new this.Kind({ site: machineSite(this.containers.backend, SILENT) });
  }
}
