// Packs the Python client that hosted loops run on into dist/, for the TypeScript SDK to send. `npm pack` runs this.
import { fileURLToPath } from 'node:url';
import { offerHostedClient } from '../../dist/scripts/setup/python.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
await offerHostedClient(root, console.error);
