// Makes a layer of what a machine on an image of files has written. The machine sends its files, and the host writes
// the layer: a file system that a machine made is never mounted.
import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import type { ResolvedImage } from '../../../actors/protocol/options.js';
import { Snapshots } from '../../container/snapshot.js';
import type { Pack } from '../../host/packing.js';
import type { Machine } from '../../host/qemu/machine.js';
import { lostError } from '../link.js';
import type { MachineGuest } from './machine-guest.js';
import { buildReceiver, receiveLayer } from './receiver.js';

const CHECK_MS = 2000;

/** What an earlier pack left half said comes before the nonce. */
function skipTo(nonce: string, socket: Socket): Promise<void> {
  return new Promise((resolve, reject) => {
    let seen = Buffer.alloc(0);
    const look = (data: Buffer): void => {
      seen = Buffer.concat([seen.subarray(-nonce.length), data]);
      const at = seen.indexOf(nonce);
      if (at < 0) return;
      socket.off('data', look).pause();
      socket.unshift(seen.subarray(at + nonce.length));
      resolve();
    };
    socket.on('data', look).once('close', () => reject(new Error('the machine sent no files')));
  });
}

async function receive(
  guest: MachineGuest,
  program: string,
  pack: Pack,
  signal?: AbortSignal,
): Promise<string> {
  const { entries, depth, timeMs } = pack.bounds;
  const nonce = randomBytes(16).toString('hex');
  const socket = await guest.machine.dial('files');
  let trouble: unknown;
  const giveUp = (why: unknown): void => {
    trouble ??= why;
    socket.destroy();
  };
  const abandon = (): void => giveUp(new Error('it was given up'));
  socket.on('error', giveUp);
  signal?.addEventListener('abort', abandon);
  const limit = setTimeout(() => giveUp('late'), timeMs);
  const checks = setInterval(() => void guest.ask('pack-check').catch(giveUp), CHECK_MS);
  try {
    signal?.throwIfAborted();
    // Asking again after a broken connection would send the nonce twice.
    guest.init.ask('pack', nonce, entries, depth, pack.merge ? 'merge' : 'add').catch(giveUp);
    const verdict = await skipTo(nonce, socket).then(
      () => receiveLayer(program, socket, pack),
      () => 'cut-short',
    );
    if (verdict !== 'cut-short') return verdict;
    if (trouble === 'late') return trouble;
    throw trouble ?? new Error('the machine stopped sending its files');
  } finally {
    clearTimeout(limit);
    clearInterval(checks);
    signal?.removeEventListener('abort', abandon);
    socket.destroy();
  }
}

/** A machine that has ended is the cause of whatever went wrong with it. */
export async function unlessOver<T>(machine: Machine, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    await machine.settled();
    throw machine.ending === null ? error : lostError(machine.ending);
  }
}

/** As `Backend.snapshot`. Its scratch files are in "snapshot" in the machine's folder. */
export function snapshotFiles(
  guest: MachineGuest,
  image: ResolvedImage,
  signal?: AbortSignal,
): Promise<ResolvedImage> {
  const { site, folder } = guest.machine.berth;
  let program: Promise<string> | undefined;
  const snapshots = new Snapshots({
    ...site,
    freeze: () => guest.freeze(),
    thaw: () => guest.thaw(),
    machine: {
      folder,
      pack: async (pack) => receive(guest, await (program ??= buildReceiver(site)), pack, signal),
    },
  });
  return unlessOver(guest.machine, snapshots.take('', image, signal));
}
