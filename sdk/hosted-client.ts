// The Python client that hosted loops run on. Set-up and `npm pack` put it beside this file.
import { readFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { failure, messageOf } from '../actors/protocol/errors.js';

export const HOSTED_CLIENT = fileURLToPath(new URL('hosted-client.zip', import.meta.url));

export async function readHostedClient(): Promise<Uint8Array> {
  return readFile(HOSTED_CLIENT).catch((error: unknown) => {
    throw failure(
      'unsupported',
      `This copy of Rollbox lacks the Python client for hosted loops (${messageOf(error)}). ` +
        'Run "npm run setup" in the checkout, and pack it again if this is a package.',
    );
  });
}
