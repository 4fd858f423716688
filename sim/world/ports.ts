// The simulated guest's ports. Every box has one server, which echoes while the box is awake.
import { noNews, type PortAnswer, type PortCall } from '../../actors/ports/connections.js';
import { PORT_LIMITS } from '../../actors/protocol/ports.js';
import type { Box } from './box.js';

export const ECHO_PORT = 7;
/** What the echo holds before it stops reading. Small, so that writes are cut short. */
const ROOM_BYTES = 1000;

interface Echo {
  unread: Buffer;
  sentBytes: number;
  sentAll: boolean;
  cancelLease: () => void;
  listeners: (() => void)[];
}

/** Null stands for a connection that was closed. */
const tables = new WeakMap<Box, Map<string, Echo | null>>();

export const openConnections = (box: Box): number =>
  [...(tables.get(box)?.values() ?? [])].filter(Boolean).length;

export function servePort(box: Box, call: PortCall, answer: (value: PortAnswer) => void): void {
  const table = tables.get(box) ?? new Map<string, Echo | null>();
  tables.set(box, table);
  const say = (status: PortAnswer['status'], more: Partial<PortAnswer> = {}): void =>
    answer({ ...noNews(call), status, ...more });
  if (call.kind === 'open' && !table.has(call.connection)) {
    if (openConnections(box) === PORT_LIMITS.connections) return say('full');
    if (call.port !== ECHO_PORT) return say('refused', { errno: 'ECONNREFUSED' });
    const unread = Buffer.alloc(0);
    table.set(call.connection, { unread, sentBytes: 0, sentAll: false, cancelLease() {}, listeners: [] });
  }
  const echo = table.get(call.connection);
  echo?.cancelLease();
  if (call.kind === 'close') {
    table.set(call.connection, null);
    return say('ended');
  }
  if (!echo) return say('unknown');
  const lapse = (): void => {
    if (box.guest?.process.alive) table.set(call.connection, null);
    else echo.cancelLease = box.after(PORT_LIMITS.leaseMs, lapse);
  };
  echo.cancelLease = box.after(PORT_LIMITS.leaseMs, lapse);
  if (call.kind === 'open') return say('open');

  const tell = (): void => echo.listeners.splice(0).forEach((listener) => box.whenAwake(listener));
  const wait = (look: () => void): void => {
    echo.listeners.push(look);
    box.machine.world.scheduler.after(call.waitMs, look, box);
  };
  if (call.kind === 'write') {
    const look = (): void => say('open', { sentBytes: echo.sentBytes });
    if (call.offset > echo.sentBytes || echo.sentAll) return look();
    const taken = call.data
      .subarray(echo.sentBytes - call.offset)
      .subarray(0, ROOM_BYTES - echo.unread.length);
    echo.unread = Buffer.concat([echo.unread, taken]);
    echo.sentBytes += taken.length;
    const leftBytes = call.offset + call.data.length - echo.sentBytes;
    echo.sentAll = call.end && leftBytes === 0;
    if (taken.length > 0 || echo.sentAll) tell();
    return leftBytes > 0 ? wait(look) : look();
  }
  const readBytes = (): number => echo.sentBytes - echo.unread.length;
  if (call.offset > readBytes()) {
    echo.unread = echo.unread.subarray(call.offset - readBytes());
    tell();
  }
  const look = (): void => {
    if (call.offset !== readBytes() || box.frozen) say('open');
    else say(echo.sentAll && echo.unread.length === 0 ? 'ended' : 'open', { data: echo.unread });
  };
  if (box.frozen || (echo.unread.length === 0 && !echo.sentAll)) wait(look);
  else look();
}
