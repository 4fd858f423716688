// E2B's snapshots. Each is the image "e2b-snapshot/NAME:TAG".
import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { ImageInfo } from '../../../actors/protocol/images.js';
import type { SandboxInfo } from '../../../actors/protocol/info.js';
import type { Client } from '../../client/client.js';
import { readJson } from '../body.js';
import { HttpError } from '../errors.js';
import { sendJson, type Routes } from '../exchange.js';
import { removeTemplate } from '../templates/index.js';
import { callerOf } from './access.js';
import { refuseUnsupported } from './fields.js';
import { pagingOf, sendPage } from './paging.js';
import { liveSandbox, requireAwake } from './views.js';

const PREFIX = 'e2b-snapshot/';
/** An image has nowhere but its variables for where it came from. */
const SOURCE_VARIABLE = 'E2B_SNAPSHOT_SOURCE';
const REFERENCE = /^[a-z0-9_-]{1,128}(:[a-z0-9._-]{1,128})?$/i;

type Source = Pick<SandboxInfo, 'name' | 'backend' | 'cpus' | 'memoryMb'>;

const request = z.object({
  name: z.string().regex(REFERENCE, 'must be letters, digits, "-" and "_", with or without ":TAG"').nullish(),
  memory: z.boolean().nullish(),
});

const imageName = (reference: string): string =>
  `${PREFIX}${reference.toLowerCase()}${reference.includes(':') ? '' : ':default'}`;

const sourceOf = ({ env }: ImageInfo): Partial<Source> =>
  JSON.parse(env[SOURCE_VARIABLE] ?? '{}') as Partial<Source>;

function shown({ name }: ImageInfo): object {
  const snapshotID = name.slice(PREFIX.length);
  return { snapshotID, names: [snapshotID] };
}

/** Without a tag, a reference means every tag of its name. */
async function snapshotsOf(client: Client, reference: string | null): Promise<ImageInfo[]> {
  const wanted = `${PREFIX}${reference?.toLowerCase()}`;
  return (await client.images.list()).filter(({ name }) =>
    reference ? name === wanted || name.startsWith(`${wanted}:`) : name.startsWith(PREFIX),
  );
}

/** The options of a sandbox that is like the one that the snapshot was taken of. */
export async function findSnapshot(
  client: Client,
  reference: string,
): Promise<(Partial<Omit<Source, 'name'>> & { image: string }) | null> {
  const image = REFERENCE.test(reference) ? await client.images.find(imageName(reference)) : null;
  if (!image) return null;
  const { backend, cpus, memoryMb } = sourceOf(image);
  return { image: image.name, backend, cpus, memoryMb };
}

export const SNAPSHOT_ROUTES: Routes = {
  async 'POST /sandboxes/:id/snapshots'(exchange) {
    const { client, info } = await liveSandbox(exchange);
    const asked = await readJson(exchange.request, request);
    refuseUnsupported({ "snapshots of memory. Use mode 'filesystem', or fork a microVM": asked.memory });
    requireAwake(info);
    const { signal } = exchange;
    const { name, backend, cpus, memoryMb } = info;
    // Our snapshots leave a sandbox's own variables out, and E2B's keep them.
    const [first] = (await client.trajectory(name, { signal })).events;
    const env = first?.type === 'created' ? first.spec.env : {};
    const image = await client.images.define({
      name: imageName(asked.name ?? `s${randomBytes(10).toString('hex')}`),
      from: await (await client.attach(name, { signal })).snapshot({ signal }),
      settings: {
        env: {
          ...env,
          [SOURCE_VARIABLE]: JSON.stringify({ name, backend, cpus, memoryMb } satisfies Source),
        },
      },
    });
    sendJson(exchange.response, 201, shown(image));
  },

  async 'GET /snapshots'(exchange) {
    const { client } = await callerOf(exchange);
    const query = exchange.url.searchParams;
    const sandbox = query.get('sandboxID');
    const rows = (await snapshotsOf(client, query.get('name')))
      .filter((image) => !sandbox || sourceOf(image).name === sandbox)
      .map((image) => ({ atMs: image.savedAtMs ?? 0, name: image.name, shown: shown(image) }));
    sendPage(exchange.response, pagingOf(exchange.url), rows);
  },

  /** Snapshots and templates share this route. */
  async 'DELETE /templates/:id'(exchange) {
    const { client } = await callerOf(exchange);
    const reference = exchange.params.id!;
    let removed = await removeTemplate(client, reference);
    for (const { name } of await snapshotsOf(client, reference)) {
      if ((await client.images.remove(name)).removed) removed = true;
    }
    if (!removed) throw new HttpError(404, `There is no template or snapshot ${JSON.stringify(reference)}.`);
    exchange.response.writeHead(204).end();
  },
};
