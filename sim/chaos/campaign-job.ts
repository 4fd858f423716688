// One process of a campaign. It runs each seed that it is sent, and answers with the result.
import { runSeed } from './run.js';

process.on('message', (seed: number) => {
  runSeed(seed).then(
    (result) => process.connected && process.send!(result),
    (error: unknown) => {
      console.error(error);
      process.exit(1);
    },
  );
});
process.send!('ready');
