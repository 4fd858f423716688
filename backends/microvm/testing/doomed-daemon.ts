// Stands in for a daemon that is killed while it pauses and wakes a sandbox. Usage: HOME ID STEP MOMENT
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { SILENT } from '../../../actors/ports/world.js';
import { openContainerBackend } from '../../container/index.js';
import { STORE } from '../../container/testing/test-backend.js';
import { SAVED } from '../../host/qemu/machine.js';
import { machineSite } from '../../host/qemu/qemu-process.js';
import { Qmp } from '../../host/qemu/qmp.js';
import { SandboxCgroups } from '../../host/sandbox-cgroups.js';
import { placementOf } from '../../testing/driver.js';
import { MicrovmBackend } from '../backend.js';

const [home, id, step, moment] = process.argv.slice(2) as [string, string, string, string];
const containers = await openContainerBackend({ home, store: STORE, logger: SILENT });
const backend = new MicrovmBackend({ site: machineSite(containers, SILENT) });
await backend.adopt(placementOf(id, await backend.resolve('base', [])), [Number(step)]);

const reach = (now: string): unknown => now === moment && process.kill(process.pid, 'SIGKILL');
const { call } = Qmp.prototype;
Qmp.prototype.call = async function (command, args) {
  reach(`before ${command}`);
  const answer = await call.call(this, command, args);
  reach(`after ${command}`);
  return answer;
};
const { remove } = SandboxCgroups.prototype;
SandboxCgroups.prototype.remove = function () {
  if (existsSync(join(backend.runner.folderOf(id), SAVED))) reach('saved, before the kill');
  return remove.call(this);
};

await backend.freeze(id);
await backend.reclaim(id, 'memory');
await backend.thaw(id);
process.exit(1);
