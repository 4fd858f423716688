import type { Images } from '../ports/images.js';
import { failure } from '../protocol/errors.js';
import type { ResolvedImage } from '../protocol/options.js';

/** Inside `images.holding`: looks an image up, and holds its layers, and the records `ids`, against collection. */
export async function keptImage(
  images: Images,
  lookUp: () => Promise<ResolvedImage>,
  ids: readonly string[] = [],
): Promise<ResolvedImage> {
  for (let image = await lookUp(); ;) {
    if (await images.keep(image.layers, ids)) return image;
    // Between the look-up and the hold, the name may have been moved and its old layers collected.
    const earlier = image.layers.join();
    image = await lookUp();
    if (image.layers.join() !== earlier) continue;
    if (await images.keep(image.layers, ids)) return image;
    throw failure(
      'layer-unreadable',
      'A layer of the image is missing from the store. Import or build the image again.',
    );
  }
}
