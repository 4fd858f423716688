// Wires a node together, and runs it as this process.
import { setTimeout as sleep } from 'node:timers/promises';
import { pino, type DestinationStream } from 'pino';
import { startNode, type RunningNode } from '../../actors/node.js';
import type { Journal } from '../../actors/ports/journal.js';
import type { Logger } from '../../actors/ports/world.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { messageOf } from '../../actors/protocol/errors.js';
import { openContainerBackend } from '../../backends/container/index.js';
import { allMachineFolders } from '../../backends/host/qemu/folders.js';
import { machineSite } from '../../backends/host/qemu/qemu-process.js';
import { openCells } from '../../backends/fncall/index.js';
import { addSwap } from '../../backends/host/swap.js';
import { enrol } from '../../backends/images/enrolment.js';
import { openImages } from '../../backends/images/port.js';
import { openArchive } from '../../journal/archive/process.js';
import { MicrovmBackend } from '../../backends/microvm/index.js';
import { withNetwork } from '../../backends/network/index.js';
import { VmBackend } from '../../backends/vm/index.js';
import { openCatalog } from '../../journal/catalog/index.js';
import { connectStore } from '../../journal/index.js';
import { Gate } from '../../journal/server/gate.js';
import { ensureServer, stopServer, superviseServer, usersOf } from '../../journal/server/index.js';
import { Signers } from '../../sdk/gateway/signers.js';
import { readNodeFile } from '../../sdk/home.js';
import { systemClock, systemRandom } from '../../sdk/system-world.js';
import { FULL_VM_PACKAGES, VM_PACKAGES, ensurePackages } from '../setup/packages.js';
import { credentialsOf, layerStoreOf, rememberConfig, settingsOf, type NodeConfig } from './config.js';
import type { Health } from './health.js';
import { homePaths, writeHomeFile } from './home-files.js';
import { metricsTokenOf, serveHttp, type Serving } from './http-port.js';
import { assumeIdentity, newNodeId, readIdentity } from './identity.js';
import { lockHome } from './lock.js';
import { createScraper } from './metrics.js';
import { openNetworks } from './network-settings.js';
import { RecipeReader } from './recipes.js';

const JOURNAL_PROBE_MS = 2000;

function formerHttpPort(home: string): number | undefined {
  try {
    return Number(new URL(readNodeFile(home)?.http ?? '').port);
  } catch {
    // There was none, or the file is damaged and about to be replaced.
    return undefined;
  }
}

class Daemon {
  private node: RunningNode | null = null;
  private journal: Journal | null = null;
  private leaving = false;
  endSupervision = (): void => {};

  constructor(
    private readonly home: string,
    private readonly config: NodeConfig,
    private readonly logger: Logger,
  ) {}

  async start(): Promise<void> {
    const { home, config, logger } = this;
    const paths = homePaths(home);
    let beginServing!: (serving: Serving) => void;
    const http = await serveHttp(
      { host: config.httpHost, port: config.httpPort, formerPort: formerHttpPort(home) },
      { health: () => this.health(), serving: new Promise((resolve) => (beginServing = resolve)) },
    );
    const backend = await openContainerBackend({
      home,
      store: layerStoreOf(home, config),
      layerCache: config.layerCache,
      ociRuntime: config.ociRuntime,
      memoryMb: config.memoryMb ?? null,
      logger,
    });

    const privateServer = { folder: paths.server, listen: config.listen, logger };
    const { url, token } = config.url
      ? { url: config.url, token: config.token }
      : await ensureServer(privateServer);
    if (!config.url) this.endSupervision = superviseServer(privateServer);
    const { journal, blobs, bus, clusterId, secret, serverVersion } = await connectStore({
      ...credentialsOf(config),
      url,
      token,
      replicas: config.replicas,
      shardCount: config.shardCount,
      bytesMax: config.storeBytesMax,
      logger,
    });
    this.journal = journal;

    const id = config.nodeId ?? readIdentity(home)?.node ?? newNodeId();
    const privateTokenSha256 = config.url ? null : sha256(token ?? '');
    const sandboxCount = (await backend.list()).length + (await allMachineFolders(home)).length;
    assumeIdentity(home, { node: id, cluster: clusterId, privateTokenSha256 }, sandboxCount);
    if (config.swapMb) await addSwap({ home, sizeMb: config.swapMb });
    rememberConfig(home, config);
    if (config.url) await stopServer(paths.server);
    else
      new Gate({
        journal,
        bus,
        clock: systemClock,
        logger,
        server: { url },
        ...usersOf(paths.server),
      }).open();

    const member = {
      store: layerStoreOf(home, config),
      home,
      cluster: clusterId,
      coherent: config.coherentStore,
    };
    // For what its journal names already. Each creation sees to it again, so a store that is away holds nothing up.
    enrol(member).catch((err: unknown) => logger.warn({ err }, 'could not enrol in the layer store'));

    const machines = {
      site: machineSite(backend, logger),
      install: (say: (message: string) => void) => ensurePackages(VM_PACKAGES, say),
    };
    const networks = await openNetworks(backend.site, config, url);
    const ports = {
      clock: systemClock,
      random: systemRandom,
      logger,
      reached: (path: string) => logger.debug({ path }, 'took a rare path'),
      bus,
      journal,
      blobs,
      catalog: openCatalog(paths.catalog, clusterId),
      archive: openArchive(
        { path: paths.archive, node: id, connection: { ...credentialsOf(config), url, token } },
        logger,
      ),
      backends: [
        backend,
        new MicrovmBackend(machines),
        new VmBackend({ ...machines, install: (say) => ensurePackages(FULL_VM_PACKAGES, say) }),
      ].map((one) => withNetwork(one, networks)),
      cells: await openCells(backend),
      images: openImages({
        ...member,
        registries: config.registries?.split(','),
        authFile: config.registryAuthFile,
      }),
      recipes: new RecipeReader(),
      host: backend.host,
      fatal: (error: Error) => this.die(error),
    };
    const node = await startNode(id, ports, settingsOf(config));
    this.node = node;
    const signers = new Signers(bus, id, () => node.peers());
    beginServing({
      metrics: createScraper(() => node.usage()),
      gateway: {
        settings: { e2bInternet: config.e2bInternet ?? false },
        cluster: { url, tls: credentialsOf(config).tls },
        node: id,
        secret,
        signers,
        logger,
      },
    });
    const metricsToken = metricsTokenOf(secret);
    writeHomeFile(paths.node, { pid: process.pid, node: id, url, token: token ?? null, http, metricsToken });
    logger.info({ node: id, cluster: clusterId, serverVersion, http }, 'serving');
  }

  private async health(): Promise<Health> {
    const facts = { pid: process.pid, report: this.node?.report() ?? null };
    if (!this.node || !this.journal) return { status: 'starting', ...facts };
    if (this.leaving) return { status: 'leaving', ...facts };
    const reachable = await Promise.race([this.journal.used(), sleep(JOURNAL_PROBE_MS, null)]).then(
      (used) => used !== null,
      () => false,
    );
    return { status: reachable ? 'ok' : 'journal-unreachable', ...facts };
  }

  /** There is nothing to flush: ending is a crash that was asked for, and the next daemon recovers as ever. */
  end(signal: string): void {
    this.node?.close();
    this.logger.info({ signal }, 'ending; the sandboxes run on, for the next daemon to adopt');
    process.exit(0);
  }

  async leave(): Promise<void> {
    if (this.leaving) return;
    this.leaving = true;
    this.logger.info({}, 'leaving; the sandboxes are evicted');
    await this.node?.leave();
    process.exit(0);
  }

  die(error: unknown): never {
    this.logger.error({ err: error }, 'the node cannot go on');
    process.stderr.write(`rollbox: ${messageOf(error)}\n`);
    process.exit(1);
  }
}

/**
 * Resolves once the node serves; the process then lives until a signal. SIGTERM and SIGINT keep the sandboxes.
 * SIGUSR2, which `rollbox down` sends, evicts them. After a rejection the caller must end the process.
 */
export async function runDaemon(home: string, config: NodeConfig, log: DestinationStream): Promise<void> {
  const logger = pino({ level: config.logLevel ?? 'info', timestamp: pino.stdTimeFunctions.isoTime }, log);
  const daemon = new Daemon(home, config, logger);
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => daemon.end(signal));
  process.on('SIGUSR2', () => void daemon.leave().catch((error) => daemon.die(error)));
  process.on('uncaughtException', (error) => daemon.die(error));

  await lockHome(home);
  const wasPrivate = readIdentity(home)?.privateTokenSha256 != null;
  try {
    await daemon.start();
  } catch (error) {
    logger.error({ err: error }, 'the node could not start');
    // A server that has served this home may have clients waiting on it. Any other would be a leak.
    daemon.endSupervision();
    if (!wasPrivate) await stopServer(homePaths(home).server);
    throw error;
  }
}
