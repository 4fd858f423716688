// A background process that holds memory, and proves on request that every byte of it is intact.
import type { CommandResult, Sandbox } from '../../../sdk/index.js';

const TIMEOUT_MS = 300_000;

// It fills its memory before it forks, so that the step that starts it does that work.
const PROGRAM = `
import mmap, os, random, sys, zlib
size_mb, seed = map(int, sys.argv[1:])
data = mmap.mmap(-1, size_mb << 20, mmap.MAP_PRIVATE)
block, checksum = random.Random(seed).randbytes(1 << 20), 0
for _ in range(size_mb):
    data.write(block)
    checksum = zlib.crc32(block, checksum)
os.mkfifo('/tmp/question')
os.mkfifo('/tmp/answer')
print(checksum, flush=True)
if os.fork():
    os._exit(0)
os.close(1)
os.close(2)
while True:
    with open('/tmp/question') as question:
        turn = int(question.read())
    data[turn::4096] = bytes([turn]) * (size_mb << 8)
    with open('/tmp/answer', 'w') as answer:
        print(zlib.crc32(data), file=answer)
`;

/** Its content follows from `seed`. Prints the checksum. */
export function startHolder(box: Sandbox, sizeMb: number, seed: number): Promise<CommandResult> {
  return box.exec(['python3', '-c', PROGRAM, `${sizeMb}`, `${seed}`], { timeoutMs: TIMEOUT_MS });
}

/** Has it write `turn` (0 to 255) to each of its pages, and prints the new checksum. */
export function askHolder(box: Sandbox, turn: number): Promise<CommandResult> {
  return box.exec(`echo ${turn} > /tmp/question && cat /tmp/answer`, { timeoutMs: TIMEOUT_MS });
}

/** The output of a command that has no reason to fail. */
export function outputOf({ ok, outcome, stdout, stderr }: CommandResult): string {
  if (ok) return stdout;
  throw new Error(`A command of the benchmark failed (${outcome}): ${stderr}`);
}
