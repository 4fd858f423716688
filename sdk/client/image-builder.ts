// Building reads local files, so `connect` supplies it.
import type { ImageInfo } from '../../actors/protocol/images.js';
import type { Client } from './client.js';
import type { WaitOptions } from './types.js';

export type BuildOptions = WaitOptions;
export type BuildResult = ImageInfo;
export type ImageBuilder = (client: Client, options: BuildOptions) => Promise<BuildResult>;
