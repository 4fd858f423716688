// A real microVM backend in a home of its own, removed with the test.
import type { Test } from 'tap';
import { SILENT } from '../../../actors/ports/world.js';
import { machineSite } from '../../host/qemu/qemu-process.js';
import { TestBackend } from '../../container/testing/test-backend.js';
import { MicrovmBackend, type MicrovmOptions } from '../backend.js';

export class TestMicrovms {
  backend: MicrovmBackend;

  private constructor(
    readonly containers: TestBackend,
    private readonly options: Partial<MicrovmOptions>,
  ) {}

  static async open(
    t: Test,
    { store, ...options }: Partial<MicrovmOptions> & { store?: string } = {},
  ): Promise<TestMicrovms> {
    const made = new TestMicrovms(await TestBackend.prepare(t, { store }), options);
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
    this.backend = new MicrovmBackend({
      site: machineSite(this.containers.backend, SILENT),
      ...this.options,
    });
  }
}
