// The process that launch.ts starts. It ends with its parent.
import type { JobMessage } from './launch.js';
import { runScenario } from './run.js';
import type { Scenario } from './scenario.js';

const { scenario, seed } = JSON.parse(process.argv[2]!) as { scenario: Scenario; seed: number };
const send = (message: JobMessage, sent = (): void => {}): unknown => process.send!(message, sent);

// Every refusal and every retry makes an Error, and most of an Error's cost is its stack.
Error.stackTraceLimit = 2;
process.on('disconnect', () => process.exit());
const result = await runScenario(scenario, seed, (phase, sample) => send({ phase, sample }));
send({ result }, () => process.disconnect());
