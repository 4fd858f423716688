// `rollbox credential issue`, `ls` and `revoke`.
import { failure } from '../../actors/protocol/errors.js';
import { withCluster } from './connection.js';
import { counted, print, printJson, say, table } from './print.js';

interface IssueFlags {
  readonly readOnly?: boolean;
  readonly expiresIn?: number;
  readonly label?: string;
  readonly json?: boolean;
}

const showTime = (atMs: number): string => new Date(atMs).toISOString().replace(/\.\d+/, '');

export async function issue(project: string | undefined, flags: IssueFlags): Promise<void> {
  const { readOnly, expiresIn: expiresInMs, label } = flags;
  const issued = await withCluster((client) =>
    client.credentials.issue({ project, readOnly, expiresInMs, label }),
  );
  if (flags.json) return printJson(issued);
  const until = issued.expiresAtMs === null ? '' : ` until ${showTime(issued.expiresAtMs)}`;
  say(`Issued ${issued.id} for project ${issued.project}${until}. Its ROLLBOX_TOKEN is shown only now:`);
  print(issued.token);
}

export async function list(project: string | undefined, { json }: { json?: boolean }): Promise<void> {
  const credentials = await withCluster((client) => client.credentials.list({ project }));
  if (json) return printJson(credentials);
  if (credentials.length === 0) return say('There are none. "rollbox credential issue" makes one.');
  const rows = credentials.map(({ id, project, readOnly, issuedBy, issuedAtMs, expiresAtMs, label }) => [
    id,
    project,
    readOnly ? 'read' : 'write',
    issuedBy ?? 'operator',
    showTime(issuedAtMs),
    expiresAtMs === null ? 'never' : showTime(expiresAtMs),
    label,
  ]);
  print(table(['ID', 'PROJECT', 'RIGHTS', 'ISSUER', 'ISSUED', 'EXPIRES', 'LABEL'], rows));
}

export async function revoke(
  id: string | undefined,
  { project, json }: { project?: string; json?: boolean },
): Promise<void> {
  if ((id === undefined) === (project === undefined))
    throw failure('invalid', "Give a credential's id or --project, and not both.");
  const revoked = await withCluster(({ credentials }) =>
    project === undefined ? credentials.revoke(id as string) : credentials.revokeAll(project),
  );
  if (json) printJson({ revoked });
  else print(`Revoked ${counted(revoked, 'credential')}.`);
}
