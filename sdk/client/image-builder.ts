// What callers of `client.images.build` pass in and get back. docs/builds.md is the reference.
import type { NetworkRules } from '../../actors/protocol/network.js';
import type { ImageInfo, RegistryCredentials } from '../../actors/protocol/images.js';
import type { Client } from './client.js';
import type { Command, Secrets, WaitOptions } from './types.js';

/** Nothing in a step is expanded, except by the shell of a `run`. */
export type BuildStep =
  | { readonly run: Command; readonly user?: string | null }
  | {
      /** Paths or patterns in the context. */
      readonly copy: string | readonly string[];
      readonly to: string;
      readonly user?: string | null;
      readonly mode?: number | null;
    }
  | { readonly env: Readonly<Record<string, string>> }
  | { readonly workdir: string }
  | { readonly user: string };

export type BuildProgress =
  /** `number` counts from 1. A step that is not `cached` is about to run. */
  | {
      readonly kind: 'step';
      readonly number: number;
      readonly count: number;
      readonly text: string;
      readonly cached: boolean;
    }
  /** What a command printed, on either stream. */
  | { readonly kind: 'output'; readonly text: string }
  /** Something that was accepted, but does not do here what it does in Docker. */
  | { readonly kind: 'note'; readonly text: string };

export interface BuildOptions extends WaitOptions {
  /** Points at the result once the build has succeeded. Without one, the image has only its content name. */
  readonly name?: string | null;
  /** The folder of this machine that is copied from. */
  readonly context?: string | null;
  /** A path, or the text itself. Default: the context's `Dockerfile`, or else its `Containerfile`. */
  readonly dockerfile?: string | { readonly text: string } | null;
  /** Values for the Dockerfile's `ARG`s. */
  readonly args?: Readonly<Record<string, string>> | null;
  /** Instead of a Dockerfile. */
  readonly steps?: readonly BuildStep[] | null;
  /** What `steps` start from. Default: 'base'. */
  readonly from?: string | null;
  /** Variables for every command. They reach no cache key and no record. */
  readonly secrets?: Secrets | null;
  /** For a first image that has to come from a registry. */
  readonly credentials?: RegistryCredentials | null;
  /** False runs every step again. */
  readonly cache?: boolean | null;
  /** Keeps only the layers that the build adds, for a sandbox's `layers`. */
  readonly toolkit?: boolean | null;
  readonly cpus?: number | null;
  readonly memoryMb?: number | null;
  readonly diskMb?: number | null;
  /** What its steps may reach. Default: nothing. It is no part of the cache's keys. */
  readonly network?: NetworkRules | null;
  /** For each step. Default: 1 hour. */
  readonly timeoutMs?: number | null;
  /** A returned promise is awaited. */
  readonly onProgress?: ((progress: BuildProgress) => unknown) | null;
}

export interface BuildResult extends ImageInfo {
  /** Of the steps that can change files. */
  readonly stepsRun: number;
  readonly stepsCached: number;
}

/** Building reads local files, so `connect` supplies it. */
export type ImageBuilder = (client: Client, options: BuildOptions) => Promise<BuildResult>;
