import type { Source, TerminalSize, Work, WorkResult } from '../../actors/ports/backend.js';
import { showsServerGone, type PortAnswer, type PortCall } from '../../actors/ports/connections.js';
import { failure } from '../../actors/protocol/errors.js';
import type { OutputPieces } from '../../actors/protocol/results.js';
import { commandEnd, errorOf, forgottenError, probeError, sawOomKill, stalledError } from './ends.js';
import { lostError, type Link } from './link.js';
import type { ConnectedGuest, GuestOptions, Inheritance } from './options.js';
import { ownerRequest, portAnswer, portRequest, PORTS_REVISION } from './ports.js';
import * as replies from './replies.js';
import * as requests from './requests.js';
import type { Secrets } from './secrets.js';
import { Nonsense, PIECE_BYTES_MAX } from './wire.js';
import { witnessed } from './witnessed.js';

const NOTHING = new Uint8Array(0);
const ignore = (): void => {};

function sourceOf(work: Work): Source | null {
  if ('data' in work) return work.data;
  return 'stdin' in work ? work.stdin : null;
}

/** The `Guest` port over a link. It keeps little about a step but the calls that are waiting for it. */
export class GuestClient implements ConnectedGuest {
  readonly highWater: number;
  private lastStep: number;
  /** The commands and terminals that are open. */
  private readonly processes = new Set<number>();
  /** Those that have yet to get some of their stdin. A copy of the guest never would. */
  private readonly feeding = new Set<number>();

  constructor(
    private readonly link: Link,
    private readonly options: GuestOptions,
    guestsHighWater: number,
    private secrets: Secrets,
  ) {
    this.highWater = this.lastStep = Math.max(0, guestsHighWater - this.inGuest(0));
    if (options.inheritance && link.revision >= PORTS_REVISION)
      link.call(ownerRequest(options.placement.id), ignore).catch(ignore);
  }

  private inGuest(number: number): number {
    return (this.options.inheritance?.lastStep ?? 0) + number;
  }

  inheritance(): Inheritance {
    const own = [...this.processes]
      .filter((number) => !this.feeding.has(number))
      .map((number) => this.inGuest(number));
    return {
      lastStep: this.inGuest(this.lastStep),
      processes: [...(this.options.inheritance?.processes ?? []), ...own],
    };
  }

  get secretValues(): readonly string[] {
    return this.secrets.values;
  }

  async setSecrets(added: Readonly<Record<string, string>>): Promise<void> {
    const secrets = this.secrets.with(added);
    if (secrets === this.secrets) return;
    const memo = secrets.toMemo();
    this.secrets = secrets;
    await this.link.call(requests.memo(memo), ignore);
  }

  /** Throws `invalid` if no command could start in the image, which would else look like the workload's doing. */
  async requireFitImage(): Promise<void> {
    const { placement, witness } = this.options;
    const { user, workdir } = placement.spec.image;
    if (placement.forked || (user === 'root' && workdir === '/')) return;
    const probed = await this.link.call(requests.probe(placement.spec), replies.probed);
    if (probed.failure === null) return;
    await witness?.check();
    throw probeError(probed, placement.spec);
  }

  run(number: number, work: Work): Promise<WorkResult> {
    const { witness } = this.options;
    this.lastStep = Math.max(this.lastStep, number);
    if ('outputBytesMax' in work) this.processes.add(number);
    const perform = (): Promise<WorkResult> => this.perform(number, work);
    // Processes can be ended in any sandbox.
    return witness && work.kind !== 'signal' && work.kind !== 'kill-all'
      ? witnessed(witness, perform)
      : perform();
  }

  private async perform(number: number, work: Work): Promise<WorkResult> {
    const aimed = 'step' in work ? { ...work, step: this.inGuest(work.step) } : work;
    const request = requests.start(this.inGuest(number), aimed, this.options.placement.spec, this.secrets);
    const ending = this.link.call(request, replies.end);
    if (work.kind === 'read') return this.read(number, work, ending);
    if (work.kind === 'list') return this.list(number, work, ending);

    const source = sourceOf(work);
    const end = await (source?.sizeBytes ? this.whileFeeding(number, source, ending) : ending);
    await this.requireResult(number, work, end);
    if (!('outputBytesMax' in work)) return { kind: 'none' };
    const stdout = await this.wholeStream(number, end, 0, work.outputBytesMax);
    const stderr = await this.wholeStream(number, end, 1, work.outputBytesMax);
    const result = commandEnd(end, stdout, stderr);
    await this.options.review?.(result, end.facts);
    if (end.facts.stalled) throw stalledError(end);
    return result;
  }

  private async requireResult(number: number, work: Work, end: replies.End): Promise<void> {
    if (end.failure === null) return;
    // The backend must have its say on a kill for lack of memory, whatever the victim was doing.
    if (end.status !== 0 && sawOomKill(end)) {
      await this.options.review?.(commandEnd(end, NOTHING, NOTHING), end.facts);
    }
    throw errorOf(end, number, work, this.options.placement.spec);
  }

  /** If the source fails, the step is killed: it must never take part of its input for the whole. */
  private whileFeeding(number: number, source: Source, ending: Promise<replies.End>): Promise<replies.End> {
    return new Promise((resolve, reject) => {
      let ended = false;
      void ending.then(resolve, reject).then(() => (ended = true));
      this.feeding.add(number);
      this.feed(number, source)
        .finally(() => this.feeding.delete(number))
        .catch((error: unknown) => {
          if (ended) return;
          reject(error);
          this.acknowledge(number);
        });
    });
  }

  private async feed(number: number, source: Source): Promise<void> {
    const send = (offset: number, data: Uint8Array): Promise<ReturnType<typeof replies.fed>> =>
      this.link.call(requests.feed(this.inGuest(number), offset, data), (reader) =>
        replies.fed(reader, source.sizeBytes),
      );
    let offset = 0;
    if (number <= this.highWater) {
      const { received, wantsMore } = await send(0, NOTHING);
      if (!wantsMore) return;
      offset = received;
    }
    for await (const chunk of source.read(offset)) {
      for (let at = 0; at < chunk.length; at += PIECE_BYTES_MAX) {
        const data = chunk.subarray(at, at + PIECE_BYTES_MAX);
        if (!(await send(offset, data)).wantsMore) return;
        offset += data.length;
      }
    }
    throw failure(
      'internal',
      `The input of step ${number} ended after ${offset} of its ${source.sizeBytes} bytes. Do not score this rollout.`,
    );
  }

  private async wholeStream(
    number: number,
    end: replies.End,
    stream: 0 | 1,
    limit: number,
  ): Promise<Uint8Array> {
    let piece = end.output[stream];
    const keptBytes = Math.min(piece.sizeBytes, limit);
    if (piece.data.length === keptBytes) return piece.data;
    const whole = Buffer.allocUnsafe(keptBytes);
    for (let filled = 0; ;) {
      if (piece.data.length === 0 || filled + piece.data.length > keptBytes) {
        if (piece.sizeBytes === 0) throw forgottenError(number);
        throw this.link.distrust(new Nonsense('its output does not add up'));
      }
      whole.set(piece.data, filled);
      filled += piece.data.length;
      if (filled === keptBytes) return whole;
      const offsets: [number, number] = [end.output[0].sizeBytes, end.output[1].sizeBytes];
      offsets[stream] = piece.offset + piece.data.length;
      piece = (await this.pieces(number, ...offsets, 0))[stream];
    }
  }

  /** The chunks of a read or a listing. It throws the step's error in place of ending. */
  private async *content(
    number: number,
    work: Work,
    ending: Promise<replies.End>,
    bytesMax: number,
  ): AsyncGenerator<Uint8Array, void> {
    // A lost guest fails the call for the next chunk too, if there ever is one.
    ending.catch(ignore);
    for (let offset = 0; ;) {
      const chunk = await this.link.call(requests.content(this.inGuest(number), offset), (reader) =>
        reader.bytes(Math.min(PIECE_BYTES_MAX, bytesMax - offset)),
      );
      if (chunk.length === 0) return this.requireResult(number, work, await ending);
      offset += chunk.length;
      yield chunk;
    }
  }

  private async read(
    number: number,
    work: Work & { kind: 'read' },
    ending: Promise<replies.End>,
  ): Promise<WorkResult> {
    const rest = this.content(number, work, ending, work.bytesMax);
    // Waiting for the first chunk lets `run` itself throw for a file that cannot be opened.
    const first = await rest.next();
    async function* chunks(): AsyncGenerator<Uint8Array> {
      if (!first.done) yield first.value;
      yield* rest;
    }
    return { kind: 'content', chunks: chunks() };
  }

  private async list(
    number: number,
    work: Work & { kind: 'list' },
    ending: Promise<replies.End>,
  ): Promise<WorkResult> {
    const chunks: Uint8Array[] = [];
    const bytesMax = work.entriesMax * replies.ENTRY_BYTES_MAX;
    for await (const chunk of this.content(number, work, ending, bytesMax)) chunks.push(chunk);
    try {
      return { kind: 'entries', entries: replies.entries(Buffer.concat(chunks), work.entriesMax) };
    } catch (error) {
      throw this.link.distrust(error);
    }
  }

  acknowledge(number: number): void {
    this.processes.delete(number);
    this.link.call(requests.forget(this.inGuest(number)), ignore).catch(ignore);
  }

  private pieces(
    number: number,
    stdoutOffset: number,
    stderrOffset: number,
    waitMs: number,
  ): Promise<[replies.Piece, replies.Piece]> {
    return this.link.call(
      requests.output(this.inGuest(number), stdoutOffset, stderrOffset, waitMs),
      (reader) => replies.pieces(reader, stdoutOffset, stderrOffset),
    );
  }

  async output(
    number: number,
    stdoutOffset: number,
    stderrOffset: number,
    waitMs: number,
  ): Promise<OutputPieces> {
    const [stdout, stderr] = await this.pieces(number, stdoutOffset, stderrOffset, waitMs);
    return {
      stdout: { offset: stdout.offset, data: stdout.data },
      stderr: { offset: stderr.offset, data: stderr.data },
    };
  }

  async type(number: number, offset: number, data: Uint8Array): Promise<number> {
    const request = requests.type(this.inGuest(number), offset, data.subarray(0, PIECE_BYTES_MAX));
    return this.link.call(request, (reader) => reader.u64());
  }

  async resize(number: number, size: TerminalSize): Promise<void> {
    await this.link.call(requests.resize(this.inGuest(number), size), ignore);
  }

  async port(call: PortCall): Promise<PortAnswer> {
    if (this.link.revision < PORTS_REVISION) {
      throw failure(
        'unsupported',
        "This sandbox's guest is from a release without ports. Start a new sandbox; on a disk of your own, install the guest again.",
      );
    }
    const answer = await this.link.call(portRequest(call), portAnswer);
    await this.options.reviewPort?.(call, answer);
    if (showsServerGone(call, answer)) await this.options.witness?.check();
    return answer;
  }

  async setClock(state: 'stopped' | 'running'): Promise<void> {
    await this.link.call(requests.clock(state === 'stopped'), ignore);
  }

  noteTaken(mb: number): void {
    this.link.call(requests.taken(mb), ignore).catch(ignore);
  }

  close(): void {
    this.link.end(lostError('it was destroyed'));
  }

  detach(): void {
    this.link.end('detached');
  }
}
