/** Like Promise.all, but waits for every branch even if one fails, so that liveness covers them all. */
export async function all(branches: Promise<unknown>[]): Promise<void> {
  for (const end of await Promise.allSettled(branches)) if (end.status === 'rejected') throw end.reason;
}
