// What a node and its search process tell each other.
import type { ArchiveOperation } from '../../actors/ports/archive.js';
import type { Reply } from '../../actors/protocol/operations.js';
import type { ConnectionOptions } from '../nats/connection.js';

/** Sent first. It holds credentials, which a command line or the environment would show to others. */
export interface Setup {
  readonly path: string;
  readonly node: string;
  readonly connection: Omit<ConnectionOptions, 'logger'>;
}

export interface Question {
  readonly id: number;
  readonly project: string;
  readonly operation: ArchiveOperation;
  readonly request: unknown;
}

export type Report =
  | { readonly type: 'reply'; readonly id: number; readonly reply: Reply<unknown> }
  | {
      readonly type: 'log';
      readonly level: 'warn' | 'error';
      readonly facts: Record<string, unknown>;
      readonly text: string;
    };
