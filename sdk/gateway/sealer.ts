// Values that the gateway hands out and any node of the cluster can open, so that it need remember nothing.
import { createCipheriv, createDecipheriv, createHmac } from 'node:crypto';
import { decode, encode } from '../../actors/protocol/codec.js';

const NONCE_BYTES = 12;
const TAG_BYTES = 16;

export class Sealer {
  readonly #secret: string;

  /** `secret` is the cluster's, which only nodes can read. */
  constructor(secret: string) {
    this.#secret = secret;
  }

  /** Base64url that its holder can neither read nor alter. The same value always gives the same text. */
  seal(purpose: string, value: unknown): string {
    const plain = encode(value);
    // A nonce drawn from the value repeats only when the whole message does.
    const nonce = createHmac('sha256', this.#key(`nonce ${purpose}`))
      .update(plain)
      .digest()
      .subarray(0, NONCE_BYTES);
    const cipher = createCipheriv('aes-256-gcm', this.#key(`cipher ${purpose}`), nonce);
    const sealed = Buffer.concat([nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
    return sealed.toString('base64url');
  }

  /** Null unless this cluster sealed `text`, for that purpose. */
  open<T>(purpose: string, text: string): T | null {
    const sealed = Buffer.from(text, 'base64url');
    if (sealed.length <= NONCE_BYTES + TAG_BYTES) return null;
    const nonce = sealed.subarray(0, NONCE_BYTES);
    const decipher = createDecipheriv('aes-256-gcm', this.#key(`cipher ${purpose}`), nonce);
    decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    const plain = decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES));
    try {
      decipher.final();
    } catch {
      return null;
    }
    return decode(plain) as T;
  }

  #key(use: string): Buffer {
    return createHmac('sha256', this.#secret).update(`gateway ${use}`).digest();
  }
}
