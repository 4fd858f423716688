import type { Ref, VNode } from 'preact';

const KEYS: readonly (readonly [keys: string, does: string])[] = [
  ['1 2 3 4', 'Jobs, rollouts, search, nodes'],
  ['/', 'Search; Esc leaves the field'],
  ['j k', 'Next and previous row or step'],
  ['Enter', 'Open the row, or show all of the step'],
  ['x', 'Pick a rollout to compare'],
  ['c', 'Compare the two that are picked'],
  ['n p', 'Next and previous problem or difference'],
  ['g G', 'First and last step'],
  ['?', 'This list'],
];

export function Help({ dialog }: { dialog: Ref<HTMLDialogElement> }): VNode {
  return (
    <dialog ref={dialog} aria-label="Keys">
      <h2>Keys</h2>
      <dl class="facts">
        {KEYS.map(([keys, does]) => (
          <div>
            <dt>
              {keys.split(' ').map((key) => (
                <kbd>{key}</kbd>
              ))}
            </dt>
            <dd>{does}</dd>
          </div>
        ))}
      </dl>
      <p class="hint">
        The address bar always links to what you see, down to the step. It holds no credential.
      </p>
      <div class="actions">
        <button type="button" onClick={(event) => event.currentTarget.closest('dialog')?.close()}>
          Close
        </button>
        <a href="/licenses.txt">Licences</a>
      </div>
    </dialog>
  );
}
