// The fold of the journal of projects. It changes in place, and an event costs as many steps as the tree is deep.
import assert from 'node:assert/strict';
import type { Line } from '../cluster/fair-queue.js';
import { isDerivedId, RESOURCES, ROOT_PROJECT, type Amounts, type Resource } from '../protocol/projects.js';
import { amounts, amountsOf, NO_USE, plus, toUnits, UNIT, type Use } from './amounts.js';
import type { Bucket, ProjectRecord, TreeEvent } from './events.js';

/** In a line, a project's own work, beside that of its sub-projects. No project has this id. */
export const OWN = '';
const ROOT_LINE = [OWN];

/** One project's place in the tree. Amounts are in thousandths. */
export class Account {
  /** Null for the root, and while a replay has met the project only in passing. */
  record: ProjectRecord | null = null;
  parent: Account | null = null;
  readonly children = new Set<Account>();
  /** By node. */
  readonly shares = new Map<string, Use>();
  bucket: Bucket | null = null;
  /** By it and all below it. */
  readonly used = amounts(() => 0);
  /** Its own use, and what each child takes. */
  readonly committed = amounts(() => 0);

  constructor(readonly id: string) {}

  limit(resource: Resource): number | null {
    const value = this.record?.quota[resource];
    return value == null ? null : toUnits(value);
  }

  /** What it takes of its parent: its quota, or more while it is over that. */
  takes(resource: Resource): number {
    return Math.max(this.limit(resource) ?? 0, this.committed[resource]);
  }

  /** Itself first. */
  get lineage(): Account[] {
    return [this, ...(this.parent?.lineage ?? [])];
  }

  /** Whether its sandboxes are counted. */
  get metered(): boolean {
    const limited = RESOURCES.some((resource) => resource !== 'subProjects' && this.limit(resource) !== null);
    return limited || (this.parent?.metered ?? false);
  }

  get closing(): boolean {
    return (this.record?.closing ?? false) || (this.parent?.closing ?? false);
  }

  /** Each before its parent. */
  get descendants(): Account[] {
    return [...this.children].flatMap((child) => [...child.descendants, child]);
  }

  add(resource: Resource, used: number, committed: number): void {
    const before = this.takes(resource);
    this.used[resource] += used;
    this.committed[resource] += committed;
    this.parent?.add(resource, used, this.takes(resource) - before);
  }
}

export class Tree {
  readonly root = new Account(ROOT_PROJECT);
  readonly terms = new Map<string, number>();
  /** The projects that are closing, or will expire. */
  readonly mortal = new Set<Account>();
  private readonly accounts = new Map([[this.root.id, this.root]]);
  private readonly sharing = new Map<string, Set<Account>>();

  get size(): number {
    return this.root.used.subProjects / UNIT;
  }

  /** About how many events it takes to say everything. */
  get factCount(): number {
    return [...this.sharing.values()].reduce((sum, { size }) => sum + size, this.size + this.terms.size);
  }

  get(id: string): ProjectRecord | null {
    return this.accounts.get(id)?.record ?? null;
  }

  /** The root's, or a recorded project's. */
  account(id: string): Account | null {
    const account = this.accounts.get(id);
    return account && (account.record || account === this.root) ? account : null;
  }

  /** Whether `id` exists, and is `ancestor` or below it. */
  isWithin(id: string, ancestor: string): boolean {
    const account = this.account(id);
    if (account) return account.lineage.some((above) => above.id === ancestor);
    return !isDerivedId(id) && (ancestor === id || ancestor === ROOT_PROJECT);
  }

  /** Where a project's work waits, so that neither more jobs nor more sub-projects win it more turns. */
  lineOf(id: string): Line {
    if (id === ROOT_PROJECT) return ROOT_LINE;
    const lineage = this.account(id)?.lineage.slice(0, -1).reverse() ?? [{ id }];
    return [...lineage.map((above) => above.id), OWN];
  }

  sharesOf(node: string): Account[] {
    return [...(this.sharing.get(node) ?? [])];
  }

  /** The events that say all there is to say of one project. */
  statementOf(id: string): TreeEvent[] {
    const account = this.account(id);
    if (!account?.record) return [];
    const { record, bucket, shares } = account;
    return [
      { type: 'project', record },
      ...(bucket ? [{ type: 'bucket', id, bucket } as const] : []),
      ...[...shares].map(([node, use]) => ({ type: 'share', id, node, use }) as const),
    ];
  }

  /** The events that would take `event` back, if it were applied now. */
  inverseOf(event: TreeEvent): TreeEvent[] {
    switch (event.type) {
      case 'project': {
        const record = this.get(event.record.id);
        return [record ? { type: 'project', record } : { type: 'removed', id: event.record.id }];
      }
      case 'removed':
        return this.statementOf(event.id);
      case 'share':
        return [{ ...event, use: this.accounts.get(event.id)?.shares.get(event.node) ?? NO_USE }];
      case 'bucket':
        return [{ ...event, bucket: this.accounts.get(event.id)?.bucket ?? null }];
      case 'term':
        return [{ ...event, term: this.terms.get(event.node) ?? 0 }];
    }
  }

  apply(event: TreeEvent): void {
    switch (event.type) {
      case 'project':
        return this.place(this.ensure(event.record.id), event.record);
      case 'removed':
        this.place(this.ensure(event.id), null);
        return void this.accounts.delete(event.id);
      case 'share':
        return this.share(this.ensure(event.id), event.node, event.use);
      case 'bucket':
        this.ensure(event.id).bucket = event.bucket;
        return;
      case 'term':
        if (event.term > 0) this.terms.set(event.node, event.term);
        else this.terms.delete(event.node);
        return;
      default:
        assert.fail(`"${(event as TreeEvent).type}" is unknown to this release`);
    }
  }

  /** A replay that begins after a purge meets shares and children before their project is restated. */
  private ensure(id: string): Account {
    const account = this.accounts.get(id) ?? new Account(id);
    this.accounts.set(id, account);
    return account;
  }

  private place(account: Account, record: ProjectRecord | null): void {
    const weigh = (sign: 1 | -1): void => {
      for (const resource of RESOURCES) {
        const itself = resource === 'subProjects' ? UNIT : 0;
        const [used, takes] = [account.used[resource] + itself, account.takes(resource) + itself];
        account.parent?.add(resource, sign * used, sign * takes);
      }
    };
    weigh(-1);
    if (!record) account.parent?.children.delete(account);
    account.record = record;
    account.parent = record && this.ensure(record.parent);
    account.parent?.children.add(account);
    weigh(1);
    if (record && (record.closing || record.expiresAtMs !== null)) this.mortal.add(account);
    else this.mortal.delete(account);
  }

  private share(account: Account, node: string, use: Use): void {
    const change: Amounts = amountsOf(plus(use, account.shares.get(node) ?? NO_USE, -1));
    for (const resource of RESOURCES) account.add(resource, change[resource], change[resource]);
    const sharing = this.sharing.get(node) ?? new Set();
    if (use[0] > 0) {
      account.shares.set(node, use);
      sharing.add(account);
    } else {
      account.shares.delete(node);
      sharing.delete(account);
    }
    if (sharing.size > 0) this.sharing.set(node, sharing);
    else this.sharing.delete(node);
  }
}
