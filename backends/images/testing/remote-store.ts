// A shared store as a cluster has it: rclone's mount, over a throttled line, of an S3 server.
import { join } from 'node:path';
import { type RcloneMount, mountRclone } from './rclone-mount.js';
import { type S3Server, startS3 } from './s3-server.js';
import { type Throttle, type ThrottleOptions, startThrottle } from './throttle.js';

export class RemoteStore {
  #mount: RcloneMount | null = null;

  private constructor(
    /** The mount point. */
    readonly store: string,
    readonly server: S3Server,
    readonly line: Throttle,
  ) {}

  /** Keeps all its files in `folder`. It starts with the layers and images of the local store `seed`. */
  static async start(
    folder: string,
    { seed, ...line }: Omit<ThrottleOptions, 'port'> & { readonly seed?: string } = {},
  ): Promise<RemoteStore> {
    const server = await startS3(join(folder, 's3'));
    const throttle = await startThrottle({ ...line, port: server.port });
    const remote = new RemoteStore(join(folder, 'mount'), server, throttle);
    try {
      if (seed) await server.seed(seed);
      await remote.mount();
    } catch (error) {
      await remote.stop();
      throw error;
    }
    return remote;
  }

  /** Replaces any earlier mount, so sandboxes that start later find a cold cache. */
  async mount(): Promise<void> {
    await this.unmount();
    this.#mount = await mountRclone(this.store, this.line.port);
  }

  async unmount(): Promise<void> {
    await this.#mount?.stop();
    this.#mount = null;
  }

  async stop(): Promise<void> {
    await this.unmount();
    await Promise.all([this.line.stop(), this.server.stop()]);
  }
}
