// Runs the manual's examples as a reader would, on a real node in a network namespace that has no way out.
import '../../../testing/test-network.js';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { transformSync } from 'esbuild';
import type { Test } from 'tap';
import type { Client } from '../../../../sdk/index.js';
import { CHECKOUT, CLI, type Launched, type Ran, type TestNode } from '../../../testing/test-node.js';
import { PYTHON_SDK, pythonPath } from '../../python.js';
import { type Block, has, manualBlocks } from './blocks.js';

const GIVEN = fileURLToPath(new URL('given.js', import.meta.url));

/** As given.ts. An example that awaits gets the async client. */
const PYTHON_GIVEN = `
import ast, asyncio, pathlib, sys, rollbox
from urllib.request import urlopen
example = pathlib.Path(sys.argv[1]).read_text()
program = compile(example, sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
code = "print(sum(map(int, input().split())))"
source = pathlib.Path("agent.py").read_text()
task = {"url": "http://10.0.0.5:8000/v1/completions", "prompt": "Write a number to /tmp/answer."}
async def main():
    async with await rollbox.connect() as client:
        await eval(program, {**globals(), "client": client, "box": await client.sandbox()})
if "await " in example:
    asyncio.run(main())
else:
    with rollbox.sync.connect() as client:
        exec(program, {**globals(), "client": client, "box": client.sandbox()})
`;

/** The pages that look into a rollout of twelve steps named run7/task42. */
const LOOK_BACK = ['cli', 'python', 'rerun', 'search'].map((name) => `docs/${name}.md`);

export class Stage {
  private constructor(
    readonly node: TestNode,
    readonly client: Client,
  ) {}

  /** Starts the node, in a folder that has the package, the command, and the files that the manual shows. */
  static async open(node: TestNode): Promise<Stage> {
    await node.up();
    const stage = new Stage(node, await node.connect());
    mkdirSync(join(node.folder, 'node_modules'));
    symlinkSync(CHECKOUT, join(node.folder, 'node_modules/rollbox'));
    symlinkSync(join(CHECKOUT, 'scripts'), join(node.folder, 'scripts'));
    stage.write('bin/rollbox', `#!/bin/sh\nexec '${process.execPath}' '${CLI}' "$@"\n`);
    Object.assign(node.env, {
      PATH: `${node.folder}/bin:${node.env.PATH}`,
      PYTHONPATH: join(CHECKOUT, PYTHON_SDK),
      FORCE_COLOR: '0',
      no_proxy: '*',
    });
    for (const { use, detail, code } of manualBlocks()) if (use === 'saved as') stage.write(detail, code);
    return stage;
  }

  write(path: string, text: string): void {
    const file = join(this.node.folder, path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text, { mode: 0o755 });
  }

  private launch(block: Block): Launched {
    const { language, code } = block;
    if (language === 'python') {
      this.write('example.py', code);
      return this.node.launch(pythonPath(CHECKOUT), ['-B', '-c', PYTHON_GIVEN, 'example.py']);
    }
    if (language === 'sh') {
      this.write('example.sh', `#!/bin/bash\nset -euo pipefail\n${code}`);
      if (!has(block, 'on a terminal')) return this.node.launch('./example.sh', []);
      const launched = this.node.launch('script', ['-qec', './example.sh', '/dev/null'], { input: null });
      launched.child.stdin!.write('exit\n');
      return launched;
    }
    this.write('example.mjs', transformSync(code, { loader: 'ts' }).code);
    return this.node.launch(process.execPath, [GIVEN, 'example.mjs']);
  }

  /** A command that fails is a result and no exception, so only the journal shows it. */
  private async failedSteps(): Promise<string[]> {
    const failed: string[] = [];
    for (const { name } of await this.client.list()) {
      const { steps, calls } = await this.client.history(name);
      for (const { action, result, error } of steps) {
        const cutShort = error?.code === 'stopped';
        if ((error && !cutShort) || (result && !result.ok && result.outcome !== 'signaled')) {
          failed.push(`${JSON.stringify(action)}: ${error?.message ?? result?.stderr}`);
        }
      }
      failed.push(...calls.filter(({ ok }) => !ok).map(({ key }) => `the call ${key}`));
    }
    return failed;
  }

  async run(block: Block): Promise<Ran & { failed: string[] }> {
    return { ...(await this.launch(block).ended), failed: await this.failedSteps() };
  }

  /** Examples use the same names for different sandboxes. */
  async clear(): Promise<void> {
    for (const { name } of await this.client.list()) await this.client.delete(name);
  }

  /** A subtest for each. Files, images and projects last from one example of a page to the next. */
  async check(t: Test, blocks: readonly Block[], prepare?: (block: Block) => Promise<void>): Promise<void> {
    t.ok(blocks.length > 0, 'there are examples');
    for (const [at, block] of blocks.entries()) {
      await t.test(block.place, async (t) => {
        if (LOOK_BACK.includes(block.page)) {
          const box = await this.client.sandbox({ name: 'run7/task42', labels: { job: 'run7' } });
          for (let step = 1; step <= 12; step++) await box.shell(`mkdir -p /task/tests/${step}`);
        }
        await prepare?.(block);
        const { code, failed, ...printed } = await this.run(block);
        t.equal(code, 0, 'it succeeds', printed);
        t.equal(failed.length > 0, has(block, 'a command fails'), 'its commands end as said', { failed });
      });
      await this.clear();
      if (blocks[at + 1]?.page === block.page) continue;
      for (const { id } of await this.client.projects.list()) await this.client.projects.delete(id);
    }
  }
}
