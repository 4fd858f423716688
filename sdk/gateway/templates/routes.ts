// E2B's routes for templates. A template's id is its name.
import { z } from 'zod';
import { check } from '../../../actors/protocol/check.js';
import { sandboxOptions } from '../../../actors/protocol/options.js';
import type { Client } from '../../client/client.js';
import { bodyOf, readJson } from '../body.js';
import { callerOf } from '../e2b/access.js';
import { HttpError } from '../errors.js';
import { headerOf, sendJson, type Exchange, type Handler, type Routes } from '../exchange.js';
import { Builds, BUILDS_MAX } from './builds.js';
import {
  assignTags,
  DEFAULT_TAG,
  findTemplate,
  removeTags,
  splitReference,
  taggedBuilds,
  tagName,
  TAGS_MAX,
  tagsOf,
  templateName,
} from './catalog.js';
import { openLedger, readLedger } from './ledger.js';
import { buildRequest, filesHash } from './steps.js';
import { hasUpload, storeUpload, UPLOAD_BYTES_MAX } from './uploads.js';

const UPLOAD_URL_MS = 3_600_000;

const builds = new Builds();

const tags = z.array(tagName).max(TAGS_MAX);
const reference = z
  .string()
  .transform(splitReference)
  .pipe(z.tuple([templateName, tagName.nullable()]));
const order = z.object({
  name: reference,
  tags: tags.nullish(),
  cpuCount: sandboxOptions.shape.cpus,
  memoryMB: sandboxOptions.shape.memoryMb,
});
const buildPath = z.object({ template: templateName, build: z.uuid() });
const logsOffset = z.coerce.number().int().min(0);

const noSuch = (name: string): HttpError =>
  new HttpError(404, `There is no template ${JSON.stringify(name)}.`);

async function existing(client: Client, given: string): Promise<{ name: string; tags: string[] }> {
  const name = templateName.safeParse(given).data;
  const known = name && (await tagsOf(client, name));
  if (!name || !known) throw noSuch(given);
  return { name, tags: known };
}

const create: Handler = async (exchange) => {
  const { client } = await callerOf(exchange);
  const given = await readJson(exchange.request, order);
  const [name, tag] = given.name;
  const named = [...new Set([...(tag ? [tag] : []), ...(given.tags ?? [])])];
  const all = named.length > 0 ? named : [DEFAULT_TAG];
  const buildID = await openLedger(client, name, {
    tags: all,
    cpus: given.cpuCount ?? null,
    memoryMb: given.memoryMB ?? null,
  });
  sendJson(exchange.response, 202, {
    templateID: name,
    buildID,
    public: false,
    aliases: [name],
    names: [name],
    tags: all,
  });
};

/** Clients send no credential with the upload, so its URL holds one that is good for this archive alone. */
const offerUpload: Handler = async (exchange) => {
  const { client, token } = await callerOf(exchange);
  const { request, response, params, sealer } = exchange;
  const hash = check(filesHash, params.hash, 'hash');
  const ticket = sealer.seal('upload', [token, hash, Date.now() + UPLOAD_URL_MS]);
  const scheme = headerOf(request, 'x-forwarded-proto') === 'https' ? 'https' : 'http';
  const url = `${scheme}://${headerOf(request, 'host')}/template-uploads/${ticket}`;
  sendJson(response, 201, { present: await hasUpload(client, hash), url });
};

const upload: Handler = async (exchange) => {
  const { request, response, params, sealer, signal } = exchange;
  const [token, hash, untilMs] = sealer.open<[string, string, number]>('upload', params.ticket ?? '') ?? [
    '',
    '',
    0,
  ];
  if (Date.now() > untilMs) throw new HttpError(401, 'This upload URL is wrong or has expired. Build again.');
  const sizeBytes = Number(headerOf(request, 'content-length') ?? NaN);
  if (Number.isNaN(sizeBytes)) throw new HttpError(411, 'An upload needs the header Content-Length.');
  if (sizeBytes > UPLOAD_BYTES_MAX)
    throw new HttpError(413, `The archive of one COPY is at most ${UPLOAD_BYTES_MAX} bytes. Split the step.`);
  await storeUpload(await exchange.clientFor(token), hash, bodyOf(request, sizeBytes), sizeBytes, signal);
  response.writeHead(200).end();
};

const start: Handler = async (exchange) => {
  const { client, token } = await callerOf(exchange);
  const { template, build: buildId } = check(buildPath, exchange.params, 'path');
  const request = await readJson(exchange.request, buildRequest);
  const record = await readLedger(client, template, buildId);
  // Clients send this again when an answer is lost.
  if (record.beatAtMs === undefined) {
    // Harbor waits for a free slot when it reads these words.
    if (builds.isFull)
      throw new HttpError(429, `This node has its maximum number of concurrent builds, ${BUILDS_MAX}.`);
    const { taken, ended } = builds.start({
      client,
      caller: token,
      template,
      buildId,
      order: record.order,
      request,
      network: exchange.settings.e2bInternet ? { allow: ['internet'] } : null,
    });
    exchange.outlast(ended);
    await taken;
  }
  exchange.response.writeHead(202).end();
};

const status: Handler = async (exchange) => {
  const { client } = await callerOf(exchange);
  const { template, build } = check(buildPath, exchange.params, 'path');
  const offset = check(logsOffset, exchange.url.searchParams.get('logsOffset'), 'logsOffset');
  const record = await readLedger(client, template, build);
  const lines = record.log.slice(offset);
  sendJson(exchange.response, 200, {
    ...{ templateID: template, buildID: build, status: record.build, reason: record.reason },
    logs: lines.map(([, message]) => message),
    logEntries: lines.map(([atMs, message]) => ({
      timestamp: new Date(atMs).toISOString(),
      level: 'info',
      message,
    })),
  });
};

async function alias(exchange: Exchange): Promise<void> {
  const { client } = await callerOf(exchange);
  const given = exchange.params.alias ?? '';
  const [name, tag] = splitReference(given);
  const found = await existing(client, name);
  if (tag !== null) await findTemplate(client, given);
  sendJson(exchange.response, 200, { templateID: found.name, public: false });
}

export const TEMPLATE_ROUTES: Routes = {
  'GET /templates/aliases/:alias': alias,
  'POST /v3/templates': create,
  'GET /templates/:template/files/:hash': offerUpload,
  'PUT /template-uploads/:ticket': upload,
  'POST /v2/templates/:template/builds/:build': start,
  'GET /templates/:template/builds/:build/status': status,

  async 'GET /templates/:template/tags'(exchange) {
    const { client } = await callerOf(exchange);
    const found = await existing(client, exchange.params.template ?? '');
    const tagged = [...(await taggedBuilds(client, found.name, found.tags))];
    const rows = tagged.map(([tag, { buildId, savedAtMs }]) => ({
      tag,
      buildID: buildId,
      createdAt: new Date(savedAtMs).toISOString(),
    }));
    sendJson(exchange.response, 200, rows);
  },

  async 'POST /templates/tags'(exchange) {
    const { client } = await callerOf(exchange);
    const given = await readJson(exchange.request, z.object({ target: z.string().max(512), tags }));
    const template = await findTemplate(client, given.target);
    if (!template) throw noSuch(given.target);
    await assignTags(client, template.templateId, template.image, given.tags);
    sendJson(exchange.response, 201, { tags: given.tags, buildID: template.buildId });
  },

  async 'DELETE /templates/tags'(exchange) {
    const { client } = await callerOf(exchange);
    const given = await readJson(exchange.request, z.object({ name: z.string().max(512), tags }));
    await removeTags(client, (await existing(client, given.name)).name, given.tags);
    exchange.response.writeHead(204).end();
  },
};
