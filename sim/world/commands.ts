// The language of simulated commands. Statements are separated by ";", and words by spaces:
//   echo WORDS    prints them, with $NAME expanded; a last word ">&2" picks stderr
//   sleep SECONDS
//   exit CODE     also `true` and `false`
//   export A=B    lasts for as long as the shell does
//   cat           copies stdin, once it is closed, to stdout
//   fill BYTES    prints that many bytes
//   count         adds one to a counter in the sandbox and prints it, so a second run shows in the output
//   hold MIB      takes memory until the command ends; more than the sandbox's limit is `out-of-memory`
//   keep MIB      the same, until the sandbox ends
//   cache MIB     adds to the sandbox's file cache
//   : WORDS       does nothing

export interface Surroundings {
  readonly variables: Record<string, string>;
  print(stream: 'stdout' | 'stderr', data: Buffer): void;
  count(): number;
}

export interface Allocation {
  readonly how: 'hold' | 'keep' | 'cache';
  readonly sizeMb: number;
}

/** Yields what it waits for, a time in milliseconds, its input or memory, and returns its exit code. */
export type Script = Generator<number | 'input' | Allocation, number, Buffer | undefined>;

export function* interpret(source: string, around: Surroundings): Script {
  let code = 0;
  for (const statement of source.split(';')) {
    const [name = '', ...words] = statement
      .trim()
      .split(/ +/)
      .map((word) => word.replace(/\$(\w+)/g, (_, variable: string) => around.variables[variable] ?? ''));
    const stream = words.at(-1) === '>&2' && words.pop() ? 'stderr' : 'stdout';
    const [first = ''] = words;
    code = 0;
    if (name === 'echo') around.print(stream, Buffer.from(`${words.join(' ')}\n`));
    else if (name === 'sleep') yield Number(first) * 1000;
    else if (name === 'hold' || name === 'keep' || name === 'cache')
      yield { how: name, sizeMb: Number(first) };
    else if (name === 'exit') return Number(first);
    else if (name === 'false') code = 1;
    else if (name === 'export') around.variables[first.split('=')[0]!] = first.slice(first.indexOf('=') + 1);
    else if (name === 'cat') around.print(stream, (yield 'input') ?? Buffer.alloc(0));
    else if (name === 'fill') around.print(stream, Buffer.alloc(Number(first), 'x'));
    else if (name === 'count') around.print(stream, Buffer.from(`${around.count()}\n`));
    else if (!['', ':', 'true'].includes(name)) {
      around.print('stderr', Buffer.from(`${name}: command not found\n`));
      code = 127;
    }
  }
  return code;
}
