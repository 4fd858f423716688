// Live output, pulled by offset: a reader that stops reading costs nothing, and one that comes back misses nothing.
import { StringDecoder } from 'node:string_decoder';
import type { OutputPiece } from '../../actors/protocol/results.js';
import { abandonable } from './abort.js';
import type { Channel } from './channel.js';
import { Poll } from './poll.js';
import type { OutputChunk } from './types.js';

export interface Offsets {
  readonly stdoutOffset: number;
  readonly stderrOffset: number;
}

class StreamReader {
  readonly #decoder = new StringDecoder('utf8');

  constructor(
    readonly stream: OutputChunk['stream'],
    public offset: number,
  ) {}

  *take(piece: OutputPiece, last: boolean): Generator<OutputChunk> {
    const data = piece.data.subarray(Math.max(0, this.offset - piece.offset));
    const offset = Math.max(this.offset, piece.offset);
    // Half a character before bytes that were dropped must not join what comes after them.
    let text = offset > this.offset ? this.#decoder.end() : '';
    text += this.#decoder.write(data);
    if (last) text += this.#decoder.end();
    this.offset = offset + data.length;
    if (data.length > 0 || text !== '') yield { stream: this.stream, offset, data, text };
  }
}

export async function* readOutput(
  channel: Channel,
  step: number,
  from: Offsets,
  signal: AbortSignal | null,
): AsyncGenerator<OutputChunk, void> {
  const stdout = new StreamReader('stdout', from.stdoutOffset);
  const stderr = new StreamReader('stderr', from.stderrOffset);
  let poll = new Poll(channel.link);
  for (;;) {
    const request = { step, stdoutOffset: stdout.offset, stderrOffset: stderr.offset, waitMs: poll.waitMs };
    const reply = await abandonable(channel.ask('output', request, signal), signal);
    for (const chunk of [
      ...stdout.take(reply.stdout, reply.ended),
      ...stderr.take(reply.stderr, reply.ended),
    ]) {
      signal?.throwIfAborted();
      yield chunk;
    }
    if (reply.ended) return;
    if (stdout.offset > request.stdoutOffset || stderr.offset > request.stderrOffset)
      poll = new Poll(channel.link);
    else await abandonable(poll.again(), signal);
  }
}
