// One virtual machine through its life: running, saved with no process, or over.
//
// While the folder "saved" exists, it is the machine, and any process is a leftover. It appears before the process is
// killed and goes before a new one runs, so a daemon may die at any point.
import { EventEmitter, once } from 'node:events';
import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { RollboxError, failure, messageOf } from '../../../actors/protocol/errors.js';
import { lostError, meansGone } from '../../guest/link.js';
import { MiB } from '../memory-use.js';
import { writeRecord } from '../records.js';
import { isErrno } from '../tools.js';
import type { Saved } from './launch.js';
import { saveState } from './migration.js';
import { type MachineRecord, RECORD_FILE } from './plan.js';
import { type Berth, lastWords, pidOf, startQemu } from './qemu-process.js';
import { Qmp } from './qmp.js';
import { dialIn } from './sockets.js';
import { Stops } from './stops.js';
import { hasRoomToSave } from './use.js';

export const SAVED = 'saved';
const DRAFT = 'saving';
/** Devices, firmware and video memory. */
const STATE_MB_MAX = 512;
const WAKE_TRIES = 5;

interface Events {
  /** It runs again after standing still, so its clock is behind. */
  resumed: [];
  /** It has ended other than by `release`. `record.crash` says whether by its own doing. */
  ended: [reason: string];
  changed: [];
}

export class Machine extends EventEmitter<Events> {
  #qmp: Qmp | null = null;
  #stops: Stops | null = null;
  #isStopped = false;
  #failedWakes = 0;
  #over: string | null = null;
  /** Saving, waking and dealing with a stop take turns. */
  readonly #inTurn = pLimit(1);

  constructor(
    readonly berth: Berth,
    public record: MachineRecord,
  ) {
    super();
    this.setMaxListeners(0);
  }

  get state(): 'running' | 'saved' | 'over' {
    return this.#over !== null ? 'over' : this.#qmp ? 'running' : 'saved';
  }

  /** It is saved, or its processors are stopped for a snapshot or for a disk's sake. */
  get standsStill(): boolean {
    return this.state === 'saved' || this.#isStopped;
  }

  /** Why it is over. */
  get ending(): string | null {
    return this.#over;
  }

  /** Throws unless it is running. */
  get qmp(): Qmp {
    if (this.#over !== null) throw lostError(this.#over);
    if (!this.#qmp) throw new Error('the machine is saved');
    return this.#qmp;
  }

  /** The folder exists, and holds the plan's files. */
  start(from: Saved | null): Promise<void> {
    this.#note({});
    return this.#inTurn(async () => {
      this.#hold(await startQemu(this.berth, this.record.plan, from));
      await this.qmp.call('cont');
    });
  }

  /** Takes over from an earlier daemon, whatever that was doing. The machine may turn out to be over. */
  attach(): Promise<void> {
    return this.#inTurn(async () => {
      await rm(this.#path(DRAFT), { recursive: true, force: true });
      if (this.record.crash !== null) return this.#end(this.record.crash);
      if (existsSync(this.#path(SAVED))) return this.berth.cgroups.remove();
      try {
        this.#hold(await Qmp.over(await dialIn(this.berth.folder, 'qmp')));
      } catch (error) {
        if (!meansGone(error)) throw error;
        return this.#end('its QEMU had ended');
      }
      await this.#goOn();
    });
  }

  /** Connects to one of the plan's sockets. Each takes one connection at a time. Waits while the machine is saved. */
  async dial(socket: string): Promise<Socket> {
    for (;;) {
      const connected = await this.#inTurn(() =>
        this.state === 'running' ? dialIn(this.berth.folder, socket) : null,
      );
      if (connected) return connected;
      if (this.#over !== null) throw lostError(this.#over);
      if (this.state === 'saved') await once(this, 'changed');
    }
  }

  /** Stops the processors for `work`, which may call `saveState` and `savePages`. */
  whileStopped<T>(work: () => Promise<T>): Promise<T> {
    return this.#inTurn(async () => {
      await this.#requireSound();
      await this.qmp.call('stop');
      try {
        return await work();
      } finally {
        if (this.state === 'running') await this.#goOn();
      }
    });
  }

  /** All but the memory that has a base. */
  saveState(file: string): Promise<void> {
    const bytesMax = (this.record.plan.memoryMb * 1.01 + STATE_MB_MAX) * MiB;
    return saveState(this.qmp, this.berth.folder, file, bytesMax);
  }

  /** Where the plan's memory differs from its base. program/pages.c has the format. */
  async savePages(file: string): Promise<void> {
    const { site, toolkit, folder } = this.berth;
    const { name, sizeBytes } = this.record.plan.memory!;
    const words = ['save-pages', String(pidOf(folder)), `/base/${name}`, String(sizeBytes), file];
    await (await site.workshop()).launcher.run([['exec', toolkit.keeper, ...words]]);
  }

  /** Saves the machine and ends its process, unless `stillWanted` says no at the last moment. After a failure, or if the disk is short, it runs on. */
  async save(stillWanted: () => boolean = () => true): Promise<void> {
    if (this.state !== 'running' || !hasRoomToSave(this.berth)) return;
    await this.whileStopped(async () => {
      try {
        mkdirSync(this.#path(DRAFT), { recursive: true });
        await this.saveState(this.#path(DRAFT, 'state'));
        if (this.record.plan.memory) await this.savePages(this.#path(DRAFT, 'pages'));
        if (this.state !== 'running' || !stillWanted()) return;
        const cpuMs = this.berth.cgroups.use()?.cpuMs ?? 0;
        this.#note({ pastCpuMs: this.record.pastCpuMs + cpuMs });
        renameSync(this.#path(DRAFT), this.#path(SAVED));
      } finally {
        if (!existsSync(this.#path(SAVED))) await rm(this.#path(DRAFT), { recursive: true, force: true });
      }
      this.#drop();
      await this.berth.cgroups.remove();
    });
  }

  /** No harm if it is running. After a failure it is still saved. */
  wake(): Promise<void> {
    return this.#inTurn(async () => {
      if (this.#over !== null) throw lostError(this.#over);
      if (this.#qmp) return;
      const { plan } = this.record;
      const from = { state: join(SAVED, 'state'), pages: plan.memory ? join(SAVED, 'pages') : undefined };
      await this.berth.cgroups.remove();
      this.#hold(await startQemu(this.berth, plan, from).catch((error: unknown) => this.#failToWake(error)));
      this.#failedWakes = 0;
      renameSync(this.#path(SAVED), this.#path(DRAFT));
      await this.#goOn();
      await rm(this.#path(DRAFT), { recursive: true });
    });
  }

  /** Has an emulated machine give back its translated code, which it translates again as it needs it. */
  shedTranslations(): void {
    if (this.state !== 'running' || this.record.plan.accelerator !== 'emulation') return;
    try {
      process.kill(pidOf(this.berth.folder), 'SIGWINCH');
    } catch (error) {
      if (!isErrno(error, 'ESRCH', 'ENOENT')) throw error;
    }
  }

  /** Ends a running machine, as its own doing. */
  crash(reason: string): Promise<void> {
    return this.#inTurn(async () => {
      if (this.state !== 'running') return;
      this.#note({ crash: reason });
      await this.#end(reason);
    });
  }

  /** Lets go of the machine, as it is. Resolves when nothing more will be done to it from here. */
  async release(): Promise<void> {
    this.#over ??= 'it was destroyed';
    this.#drop();
    await this.#inTurn(() => {});
  }

  /** Resolves once a stop or an end that has already happened has been dealt with. */
  async settled(): Promise<void> {
    await this.#qmp?.status().catch(() => {});
    await this.#inTurn(() => {});
  }

  #path(...names: string[]): string {
    return join(this.berth.folder, ...names);
  }

  #note(changes: Partial<MachineRecord>): void {
    this.record = { ...this.record, ...changes };
    writeRecord(this.#path(RECORD_FILE), this.record);
  }

  #hold(qmp: Qmp): void {
    if (this.#over !== null) {
      qmp.close();
      throw lostError(this.#over);
    }
    this.#qmp = qmp;
    this.#stops = new Stops(qmp);
    const later = (work: () => Promise<unknown>): void => {
      this.#inTurn(() => this.#qmp === qmp && work()).catch((err: unknown) => {
        if (qmp.isOpen)
          this.berth.site.logger.warn({ err, folder: this.berth.folder }, 'cannot run a machine on');
      });
    };
    this.#isStopped = false;
    qmp.listen((event) => {
      if (event === 'STOP' || event === 'RESUME') this.#isStopped = event === 'STOP';
      if (event === 'STOP') later(() => this.#goOn());
    });
    void qmp.closed.then(() =>
      later(async () => this.#end(`its QEMU ended (${await lastWords(this.berth.folder)})`)),
    );
    this.emit('changed');
  }

  #drop(): void {
    const qmp = this.#qmp;
    this.#qmp = null;
    qmp?.close();
    this.emit('changed');
  }

  /** A store that is away may come back. A state that QEMU refuses again and again will not load. */
  async #failToWake(error: unknown): Promise<never> {
    await this.berth.cgroups.remove();
    if (error instanceof RollboxError) throw error;
    const reason = `its saved machine did not start (${messageOf(error)})`;
    if (++this.#failedWakes < WAKE_TRIES)
      throw failure('unavailable', `The sandbox is not awake yet: ${reason}. Try again.`);
    await this.#end(reason);
    throw lostError(reason);
  }

  async #requireSound(): Promise<void> {
    if ((await this.qmp.status()) !== 'running') await this.#goOn();
  }

  /** Runs the machine if it is stopped, or ends it if it cannot go on. */
  async #goOn(): Promise<void> {
    const verdict = await this.#stops!.resolve();
    if (verdict === 'resumed') this.emit('resumed');
    if (typeof verdict === 'string' || this.#over !== null) return;
    try {
      if (verdict.isCrash) this.#note({ crash: verdict.reason });
    } catch (error) {
      this.berth.site.logger.warn({ error: messageOf(error) }, "cannot record a machine's crash");
    }
    await this.#end(verdict.reason);
  }

  async #end(reason: string): Promise<void> {
    if (this.#over !== null) return;
    this.#over = reason;
    this.#drop();
    this.emit('ended', reason);
    await this.berth.cgroups.remove();
  }
}
