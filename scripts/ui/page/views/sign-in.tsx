import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { ask } from '../requests.js';

/** Takes the cluster's token, the printed link, or that link's key. */
export async function signIn(credential: string): Promise<void> {
  const token = credential.trim().replace(/^https?:.*#key=/, '');
  if (!/^[ -~]+$/.test(token)) throw new Error('That is no token. A token is ASCII, and not empty.');
  await ask('/api/session', { method: 'POST', headers: { Authorization: `Bearer ${token}` } });
}

export function SignIn({ problem, onDone }: { problem?: string; onDone: () => void }): VNode {
  const [refusal, setRefusal] = useState<string | null>(null);
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => field.current?.focus(), []);
  function submit(event: Event): void {
    event.preventDefault();
    signIn(field.current?.value ?? '').then(onDone, ({ message }: Error) => setRefusal(message));
  }
  return (
    <main>
      <form class="card sign-in" onSubmit={submit}>
        <img src="/icon.svg" alt="" width="36" height="36" />
        <h1>Sign in to Rollbox</h1>
        <p class="hint">
          Paste the link that <code>rollbox ui</code> printed. For a cluster, its token works too.
        </p>
        <input ref={field} type="password" aria-label="Token or link" placeholder="Token or link" required />
        <button class="primary">Sign in</button>
        {(refusal ?? problem) && (
          <p class="fault bad" role="alert">
            {refusal ?? problem}
          </p>
        )}
      </form>
    </main>
  );
}
