// An image that is a microVM in mid-run. Its layers are those of the machine's image, then one for each of its DAX
// slots, then one with its memory, state and disk. One variable marks and describes it, as with a disk.
import { z } from 'zod';
import { failure } from '../../actors/protocol/errors.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';

const VARIABLE = 'ROLLBOX_MEMORY';
const stepNumber = z
  .int()
  .min(0)
  .max(2 ** 30);

/** What a machine keeps from its start to its end. */
export const machineOrigin = z.object({
  /** The name of its template, which stands for all that a saved machine depends on. */
  template: z.string(),
  limits: z.object({
    cpus: z.number(),
    memoryMb: z.number(),
    processesMax: z.number(),
    diskMb: z.number().nullable(),
  }),
});
export type MachineOrigin = z.infer<typeof machineOrigin>;

const memoryTraits = machineOrigin.extend({
  diskBytes: z.int().positive(),
  /** Each holds an unpacked copy of the image's layer at `position`. No two copies have the same `uuid`. */
  slots: z.array(z.object({ position: z.int().min(0), uuid: z.string() })),
  inheritance: z.object({ lastStep: stepNumber, processes: z.array(stepNumber) }),
});
export type MemoryTraits = z.infer<typeof memoryTraits>;

export interface MemoryImage extends MemoryTraits {
  /** What the machine, or its first forebear, was started from. */
  readonly files: ResolvedImage;
  readonly slotLayers: readonly string[];
  readonly stateLayer: string;
}

export const isMemory = ({ env }: Pick<ResolvedImage, 'env'>): boolean => VARIABLE in env;

export function imageOf({ files, slotLayers, stateLayer, ...traits }: MemoryImage): ResolvedImage {
  const env = { ...files.env, [VARIABLE]: JSON.stringify(traits) };
  return { ...files, env, layers: [...files.layers, ...slotLayers, stateLayer] };
}

/** Null for any other image. */
export function memoryOf(image: ResolvedImage): MemoryImage | null {
  if (!isMemory(image)) return null;
  const { [VARIABLE]: described, ...env } = image.env;
  try {
    const traits = memoryTraits.parse(JSON.parse(described!));
    const count = z
      .int()
      .min(0)
      .parse(image.layers.length - traits.slots.length - 1);
    const files = { ...image, env, layers: image.layers.slice(0, count) };
    return { ...traits, files, slotLayers: image.layers.slice(count, -1), stateLayer: image.layers.at(-1)! };
  } catch {
    throw failure('invalid', `The image's ${VARIABLE} describes no saved microVM. Fork again.`);
  }
}
