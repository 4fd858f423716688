// The life of an E2B sandbox: its time-out, pauses, forks and end.
import { z } from 'zod';
import { readJson } from '../body.js';
import { HttpError, numberedForm } from '../errors.js';
import { sendJson, type Handler, type Routes } from '../exchange.js';
import { create, neverRetried, newSandboxId } from './creation.js';
import { timeoutMs, timeoutOrDefaultMs } from './fields.js';
import { connection, liveSandbox, requireAwake, templateOf } from './views.js';

const CHILDREN_MAX = 100;

const memory = z.boolean().nullish();
const connecting = z.object({ timeout: timeoutOrDefaultMs, memory });
const forking = z.object({ timeout: timeoutOrDefaultMs, count: z.int().min(1).max(CHILDREN_MAX).nullish() });

const connect: Handler = async (exchange) => {
  const { client, token, info } = await liveSandbox(exchange);
  const asked = await readJson(exchange.request, connecting);
  const { signal } = exchange;
  const box = await client.attach(info.name, { signal });
  const paused = box.status === 'paused';
  // Looking in on one of our own SDK's sandboxes must not give it five minutes to live.
  if (info.deadline) await box.setDeadline(asked.timeout, { onlyLater: !paused, signal });
  if (paused && asked.memory === false) await box.killProcesses({ signal });
  else if (paused) await box.wake({ signal });
  sendJson(exchange.response, paused ? 201 : 200, connection(exchange, token, box, templateOf(info)));
};

export const SANDBOX_ROUTES: Routes = {
  'POST /sandboxes': create,
  'POST /v2/sandboxes': create,
  'POST /sandboxes/:id/connect': connect,
  'POST /v2/sandboxes/:id/connect': connect,

  async 'DELETE /sandboxes/:id'(exchange) {
    const { client, info } = await liveSandbox(exchange);
    await client.stop(info.name);
    exchange.response.writeHead(204).end();
  },

  async 'POST /sandboxes/:id/timeout'(exchange) {
    const { client, info } = await liveSandbox(exchange);
    const { timeout } = await readJson(exchange.request, z.object({ timeout: timeoutMs }));
    await (await client.attach(info.name)).setDeadline(timeout);
    exchange.response.writeHead(204).end();
  },

  async 'POST /sandboxes/:id/pause'(exchange) {
    const { client, info } = await liveSandbox(exchange);
    const asked = await readJson(exchange.request, z.object({ memory }));
    if (info.status === 'paused') throw new HttpError(409, `The sandbox ${info.name} is paused already.`);
    const box = await client.attach(info.name);
    if (asked.memory === false) await box.killProcesses();
    await box.pause();
    exchange.response.writeHead(204).end();
  },

  async 'POST /sandboxes/:id/fork'(exchange) {
    const { client, token, info } = await liveSandbox(exchange);
    const asked = await readJson(exchange.request, forking);
    requireAwake(info);
    const names = Array.from({ length: asked.count ?? 1 }, newSandboxId);
    const carry = info.backend === 'microvm' ? 'memory' : 'files';
    const children = await (
      await client.attach(info.name)
    )
      .fork(names.length, { names, carry })
      .catch(neverRetried);
    // Nobody would ever learn their ids.
    if (exchange.signal.aborted) return void (await Promise.all(children.map((child) => child.stop())));
    const results = children.map((child) =>
      child.setDeadline(asked.timeout).then(
        () => ({ sandbox: connection(exchange, token, child, templateOf(info)) }),
        (error: unknown) => {
          exchange.outlast(child.stop());
          return { error: numberedForm(error).body };
        },
      ),
    );
    sendJson(exchange.response, 201, await Promise.all(results));
  },
};
