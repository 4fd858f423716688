// E2B's data plane without its packages.
export type Body = string | Uint8Array;

export const told = async (answer: Response | Promise<Response>): Promise<string> =>
  `${(await answer).status} ${await (await answer).text()}`;

export function framed(message: object, sizeBytes = JSON.stringify(message).length): Buffer {
  const bytes = Buffer.from(`\0    ${JSON.stringify(message)}`);
  bytes.writeUInt32BE(sizeBytes, 1);
  return bytes;
}

export function wireTo({ sandboxId, envdAccessToken }) {
  const addressed = { 'e2b-sandbox-id': sandboxId, 'x-access-token': envdAccessToken };
  const post = (url: string, type: string, body: Body, headers = {}): Promise<Response> =>
    fetch(url, { method: 'POST', body, headers: { ...addressed, 'content-type': type, ...headers } });
  const call = async <T>(base: string, method: string, message: object): Promise<T> =>
    (await post(`${base}/${method}`, 'application/json', JSON.stringify(message))).json() as T;
  return { post, call };
}
