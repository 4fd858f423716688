// A real node, and what points other products' real clients at its gateway and nowhere else.
import { TestNode } from './test-node.js';

export interface TestGateway {
  readonly node: TestNode;
  readonly http: string;
  /** What `rollbox env --json` prints. */
  readonly variables: Readonly<Record<string, string>>;
}

/** Also sets E2B's variables in this process, where the `e2b` package reads them at each call. */
export async function startGateway(...given: Parameters<typeof TestNode.start>): Promise<TestGateway> {
  const node = await TestNode.start(...given);
  const variables: Record<string, string> = JSON.parse(await node.succeed(['env', '--json']));
  for (const name of Object.keys(process.env)) if (name.startsWith('E2B_')) delete process.env[name];
  for (const [name, value] of Object.entries(variables))
    if (name.startsWith('E2B_')) process.env[name] = value;
  return { node, http: variables.E2B_API_URL, variables };
}
