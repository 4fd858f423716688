// bare-spawns-main.js COUNT AT_ONCE prints its figures as JSON.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { sustained } from '../samples.js';

const WARM_UPS = 20;
const [count = 0, atOnce = 0] = process.argv.slice(2).map(Number);

async function spawnTrue(): Promise<void> {
  const [code] = (await once(spawn('/bin/true', { stdio: 'ignore' }), 'exit')) as [number | null];
  if (code !== 0) throw new Error(`"true" ended with ${code}.`);
}

await sustained(WARM_UPS, atOnce, spawnTrue);
console.log(JSON.stringify(await sustained(count, atOnce, spawnTrue)));
