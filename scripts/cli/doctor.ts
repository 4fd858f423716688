// `rollbox doctor`. It changes nothing, and needs no node.
import { existsSync } from 'node:fs';
import { roomMb, withThresholds } from '../../actors/supervisor/disk-policy.js';
import { diagnose } from '../../backends/container/index.js';
import { roomAt } from '../../backends/host/disk-watch.js';
import { diagnoseMachines } from '../../backends/microvm/index.js';
import { missingForNetworks } from '../../backends/network/diagnose.js';
import { homeFolder } from '../../sdk/home.js';
import { layerStoreOf, rememberedConfig } from '../node/config.js';
import { homePaths } from '../node/home-files.js';
import { localHealth } from '../node/local-node.js';
import { daemonPid } from '../node/lock.js';
import { NETWORK_PACKAGES, missingPackages } from '../setup/packages.js';
import { missingPrerequisites } from '../setup/prepare.js';
import { EXIT } from './exit-codes.js';
import { givenConfig } from './node-flags.js';
import { print, printJson } from './print.js';

type Finding = Awaited<ReturnType<typeof diagnose>>[number];

async function nodeFinding(home: string): Promise<Finding> {
  const pid = daemonPid(home);
  if (pid === null) return { name: 'node', ok: true, detail: `none is running in ${home}` };
  const status = (await localHealth(home))?.status ?? 'not answering';
  if (status === 'ok') return { name: 'node', ok: true, detail: `process ${pid} serves ${home}` };
  const advice = `See ${homePaths(home).log}. "rollbox up --restart" replaces it and keeps its sandboxes.`;
  return { name: 'node', ok: false, detail: `process ${pid}: ${status}`, advice };
}

function packagesFinding(): Finding {
  const missing = missingPrerequisites();
  if (missing.length === 0) return { name: 'packages', ok: true, detail: 'all are installed' };
  const advice = 'On Debian and Ubuntu, "rollbox up" as root installs them.';
  return { name: 'packages', ok: false, detail: `missing: ${missing.join(', ')}`, advice };
}

async function networkFinding(): Promise<Finding> {
  const name = 'network rules';
  const packages = missingPackages(NETWORK_PACKAGES);
  if (packages.length > 0)
    return {
      name,
      ok: true,
      detail: `not tried: the first sandbox with a network installs ${packages.join(' and ')}`,
    };
  const missing = await missingForNetworks();
  if (missing.length === 0) return { name, ok: true, detail: 'nftables, veth and tap devices work' };
  const advice = 'Run this as root, on a kernel that has them. Sandboxes without a network need none.';
  return { name, ok: false, detail: `missing: ${missing.join('; ')}`, advice };
}

function diskFindings(home: string): Finding[] {
  if (!existsSync(home)) return [];
  const disk = withThresholds(roomAt(home), rememberedConfig(home));
  const inodes = disk.inodesTotal > 0 ? ` and ${disk.inodesFree} inodes` : '';
  const detail = `${disk.freeMb} MiB${inodes}, for a headroom of ${disk.headroomMb} MiB`;
  if (roomMb(disk) >= disk.headroomMb) return [{ name: 'free disk', ok: true, detail }];
  const advice = `The node takes no new sandboxes. Free some of the disk of ${home}, or lower --disk-headroom.`;
  return [{ name: 'free disk', ok: false, detail, advice }];
}

export async function doctor(options: { json?: boolean }): Promise<void> {
  const home = homeFolder();
  const store = layerStoreOf(home, { ...rememberedConfig(home), ...givenConfig({}) });
  const checks = [
    packagesFinding(),
    ...(await diagnose({ home, store, ociRuntime: rememberedConfig(home).ociRuntime })),
    await diagnoseMachines({ home, store }),
    await networkFinding(),
    ...diskFindings(home),
    await nodeFinding(home),
  ];
  const ok = checks.every((check) => check.ok);
  if (!ok) process.exitCode = EXIT.failure;
  if (options.json) return printJson({ ok, checks });

  const width = Math.max(...checks.map(({ name }) => name.length));
  for (const { name, ok, detail, advice } of checks) {
    print(`${ok ? 'ok  ' : 'FAIL'}  ${name.padEnd(width)}  ${detail}`);
    if (advice) print(`${' '.repeat(width + 8)}${advice}`);
  }
}
