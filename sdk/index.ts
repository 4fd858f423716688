// The package's public names. docs/sdk.md is the reference.
export { connect, type ConnectOptions } from './connect.js';
export { CallerError, PlatformError, RollboxError, WorkloadError } from '../actors/protocol/errors.js';
export { CALL_DEFAULTS, CALL_LIMITS } from '../actors/protocol/calls.js';
export { LANGUAGES, type Language } from '../actors/protocol/languages.js';
export { DEFAULTS, LIMITS } from '../actors/protocol/limits.js';
export { PORT_LIMITS } from '../actors/protocol/ports.js';
export { PROJECT_LIMITS, projectIdOf, type ProjectInfo, type Quota } from '../actors/protocol/projects.js';

export type { IndexOptions } from './client/archive.js';
export type {
  BatchOptions,
  BatchResult,
  CallInput,
  CallOptions,
  CallResult,
  HistoryCall,
  InputResult,
} from './client/calls.js';
export type { Branch, BranchOptions } from './client/branch.js';
export type { StepDifference } from './client/branch-compare.js';
export type { HistorySource } from './client/branch-origin.js';
export type { Client } from './client/client.js';
export type { Credentials, IssuedCredential, IssueOptions } from './client/credentials.js';
export type { CredentialInfo } from '../actors/protocol/credentials.js';
export type { Files } from './client/files.js';
export type { HostOptions } from './client/hosted-options.js';
export type { HostedResult, HostedRollout } from './client/hosted.js';
export type { BuildOptions, BuildProgress, BuildResult, BuildStep } from './client/image-builder.js';
export type * from './client/images.js';
export type { Connection } from './client/connection.js';
export type { Forward } from './client/forward.js';
export type { ForwardOptions, PortOptions, Ports } from './client/ports.js';
export type { Process, Stdin, Terminal } from './client/process.js';
export type * from './client/projects.js';
export type { Sandbox } from './client/sandbox.js';
export type * from './client/types.js';
export type { Action, SignalName } from '../actors/protocol/actions.js';
export type { Blame, ErrorCode, ErrorData } from '../actors/protocol/errors.js';
export type { Origin, Parentage } from '../actors/protocol/events.js';
export type {
  CollectionReport,
  FileChange,
  ImageChanges,
  ImageInfo,
  ImageSettings,
  RegistryCredentials,
} from '../actors/protocol/images.js';
export type { Labels } from '../actors/protocol/fields.js';
export type {
  Deadline,
  Measurement,
  NodeInfo,
  NodeUsage,
  SandboxDetails,
  SandboxInfo,
  SandboxStatus,
  SandboxUsage,
} from '../actors/protocol/info.js';
export type { NetworkRules, Refusal } from '../actors/protocol/network.js';
export type {
  Accelerator,
  BackendKind,
  DeadlineAction,
  IfExists,
  Priority,
} from '../actors/protocol/options.js';
export type { FileEntry, Outcome } from '../actors/protocol/results.js';
export type {
  IndexProgress,
  JobQuery,
  JobSummary,
  Page,
  RolloutQuery,
  RolloutSummary,
  StepMatch,
  StepOutcome,
  StepQuery,
  TimedEvent,
  Trajectory,
  TrajectoryOptions,
} from '../actors/protocol/rollouts.js';
