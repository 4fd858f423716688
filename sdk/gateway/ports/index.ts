// An HTTP and WebSocket proxy to the servers inside sandboxes. docs/ports.md is the manual.
import { request as send, STATUS_CODES, type ClientRequest, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { failure, hasCode, messageOf, RollboxError } from '../../../actors/protocol/errors.js';
import { abandonable } from '../../client/abort.js';
import { Sandbox } from '../../client/sandbox.js';
import { describe, HttpError, numberedForm, type ErrorForm } from '../errors.js';
import type { Exchange, Service, Upgrade, Visit } from '../exchange.js';
import { destinationOf, isForPort } from './destination.js';
import { inwardHeaders, outwardHeaders } from './headers.js';
import { streamOf } from './stream.js';

/** For a sandbox that is full of connections, or a server that accepts none. */
const CONNECT_WAIT_MS = 30_000;
const PROBE_WAIT_MS = 5000;
const HEAD_BYTES_MAX = 64 << 10;
const WEBSOCKET = ['Connection', 'Upgrade', 'Upgrade', 'websocket'];
const CLOSE = ['Connection', 'close'];

interface Answered {
  readonly answer: IncomingMessage;
  /** Set if the server has switched protocols. */
  readonly stream?: Duplex;
}

/** Our own outage looks like a server that accepts nothing, so the sandbox's node has to show that it answers. */
async function whyNoConnection(box: Sandbox, port: number): Promise<Error> {
  const lead = `No connection to port ${port} within ${CONNECT_WAIT_MS / 1000} s`;
  const signal = AbortSignal.timeout(PROBE_WAIT_MS);
  try {
    const { sandbox } = await abandonable(Sandbox.stepsOf(box).ask('find', {}, signal), signal);
    if (sandbox.status !== 'running')
      return failure('unavailable', `${lead}: the sandbox is ${sandbox.status}.`);
    await box.measure({ signal });
  } catch (error) {
    return signal.aborted
      ? failure('unavailable', `${lead}: the sandbox's node does not answer.`)
      : (error as Error);
  }
  return new HttpError(504, `${lead}: the sandbox has too many, or its server accepts none.`);
}

/** Each request has a connection of its own, which ends with the visit. */
async function begin(visit: Visit, hopHeaders: readonly string[]): Promise<ClientRequest> {
  const { request, signal } = visit;
  const destination = await destinationOf(visit);
  const { box, port, path } = destination;
  const patience = AbortSignal.timeout(CONNECT_WAIT_MS);
  const connection = await box.ports
    .connect(port, { signal: AbortSignal.any([signal, patience]) })
    .catch(async (error: unknown) => {
      throw patience.aborted && !signal.aborted ? await whyNoConnection(box, port) : error;
    });
  const stream = streamOf(connection).on('error', () => {});
  signal.addEventListener('abort', () => stream.destroy(signal.reason));
  if (signal.aborted) throw stream.destroy(signal.reason).errored;
  return send({
    method: request.method,
    path,
    headers: [...inwardHeaders(request, destination), ...hopHeaders] as never,
    maxHeaderSize: HEAD_BYTES_MAX,
    createConnection: () => stream as Socket,
  });
}

function noAnswer(error: unknown): Error {
  if (error instanceof RollboxError || error instanceof HttpError) return error;
  return failure('port-reset', `The server in the sandbox gave no valid HTTP answer (${messageOf(error)}).`);
}

function answerTo(inner: ClientRequest, mayUpgrade: boolean): Promise<Answered> {
  return new Promise((resolve, reject) => {
    inner.on('error', (error) => reject(noAnswer(error)));
    inner.on('close', () => reject(noAnswer('it closed the connection')));
    inner.on('response', (answer) => {
      const status = answer.statusCode!;
      if (status < 200) return void inner.destroy(noAnswer(`its status is ${status}`));
      // Node takes a broken connection for the end of a body that has no stated length.
      inner.on('error', (error) => answer.complete || answer.destroy(error));
      resolve({ answer });
    });
    if (!mayUpgrade) return;
    inner.on('upgrade', (answer, stream, head) => {
      if (head.length > 0) stream.unshift(head);
      resolve({ answer, stream });
    });
  });
}

async function proxy(exchange: Exchange): Promise<void> {
  const { request, response } = exchange;
  const inner = await begin(exchange, CLOSE);
  request.pipe(inner);
  // What the server did not want has to be read, or the caller may never get to the answer.
  inner.on('close', () => request.unpipe(inner).resume());
  const { answer } = await answerTo(inner, false);
  response.sendDate = false;
  response.writeHead(answer.statusCode!, outwardHeaders(answer)).flushHeaders();
  // A failure on either side breaks the other, which is all that can be said after the head.
  await pipeline(answer, response).catch(() => {});
}

function headOf(answer: IncomingMessage, hopHeaders: readonly string[]): Buffer {
  const status = answer.statusCode!;
  const fields = [...outwardHeaders(answer), ...hopHeaders].map(
    (text, at) => text + (at % 2 ? '\r\n' : ': '),
  );
  return Buffer.from(`HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n${fields.join('')}\r\n`, 'latin1');
}

/** After any other upgrade, such as to HTTP/2, the caller would send its credential straight into the sandbox. */
async function upgrade(visit: Upgrade): Promise<void> {
  const { request, socket, head } = visit;
  const { headers } = request;
  if (Number(headers['content-length']) > 0 || headers['transfer-encoding'])
    throw new HttpError(400, 'A request with an Upgrade header can have no body here. Use plain HTTP/1.1.');
  const isWebSocket = headers.upgrade?.toLowerCase() === 'websocket';
  // Its end is seen only while it is read, or has nothing left to read.
  const hangUp = (): void => void socket.destroy();
  if (head.length > 0) socket.unshift(head);
  socket.on('end', hangUp);
  const inner = await begin(visit, isWebSocket ? WEBSOCKET : CLOSE);
  const { answer, stream } = await answerTo(inner.end(), isWebSocket);
  socket.off('end', hangUp).write(headOf(answer, stream ? WEBSOCKET : CLOSE));
  const flows = stream ? [pipeline(socket, stream), pipeline(stream, socket)] : [pipeline(answer, socket)];
  await Promise.all(flows).catch(() => {});
  socket.destroy();
}

/** 502, as E2B has it, for a server or a sandbox that is not there. A 404 would pass for the server's own. */
const errorForm: ErrorForm = (error) => {
  const isGone = hasCode(error, 'not-found', 'stopped', 'expired');
  if (!isGone && !(error instanceof RollboxError && error.blame === 'workload')) return numberedForm(error);
  const { message, headers } = describe(error);
  const words = isGone ? `The sandbox was not found. ${message}` : message;
  return { status: 502, body: { code: 502, message: words }, headers };
};

export const portProxy: Service = { claims: isForPort, routes: { '*': proxy }, upgrade, errorForm };
