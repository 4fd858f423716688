export const PNG_BYTES_MAX = 32 * 2 ** 20;
/** A small file can name a picture that fills the browser's memory. */
const SIDE_MAX = 8192;
/** The signature, then the length and type of the header chunk. */
const START = Buffer.from('89504e470d0a1a0a0000000d49484452', 'hex');

/** From a file's beginning. Null unless that is a PNG's, of a size that the page shows. */
export function pngSize(bytes: Buffer): { width: number; height: number } | null {
  if (bytes.length < START.length + 8 || !bytes.subarray(0, START.length).equals(START)) return null;
  const [width, height] = [bytes.readUInt32BE(START.length), bytes.readUInt32BE(START.length + 4)];
  return [width, height].every((side) => side > 0 && side <= SIDE_MAX) ? { width, height } : null;
}
