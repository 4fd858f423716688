// The daemon's side of receiver/program/receiver.c.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { dirname } from 'node:path';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { type Pack, boundWords, uuidOf } from '../../host/packing.js';
import { type ProgramOptions, buildProgram } from '../../host/programs.js';

export function buildReceiver(options: ProgramOptions): Promise<string> {
  const packer = [
    'erofs.c',
    'erofs.h',
    'launcher.h',
    'pack.h',
    'pack_attributes.c',
    'pack_bounds.c',
    'pack_output.c',
  ];
  const links = [...packer.map((file) => `host/program/${file}`), 'guest/machine/program/tree_stream.h'];
  return buildProgram(options, { name: 'receiver', owner: 'guest/machine/receiver', links });
}

/** Fills `pack.file` from the stream, and gives the packer's verdict. A stream that closes early is 'cut-short'. */
export async function receiveLayer(
  program: string,
  stream: Readable,
  pack: Pick<Pack, 'file' | 'stack' | 'bounds'>,
): Promise<string> {
  const words = [pack.file, dirname(pack.file), uuidOf(pack.stack), ...boundWords(pack.bounds).map(String)];
  const child = spawn(program, words, { env: {} });
  // It reads no further once it has a verdict.
  child.stdin.on('error', () => {});
  stream.pipe(child.stdin);
  if (stream.destroyed) child.stdin.end();
  stream.once('close', () => child.stdin.end());
  const [verdict, complaint, [code, signal]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'close'),
  ]);
  if (code !== 0) throw new Error(`the layer's writer ended with ${code ?? signal}: ${complaint.trim()}`);
  return verdict;
}
