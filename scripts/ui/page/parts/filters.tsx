// Controls that keep their values in the address.
import type { VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { amend } from '../address.js';
import { visible } from '../words.js';
import { Text } from './basics.js';

const TYPING_MS = 200;

interface Bound {
  readonly query: URLSearchParams;
  readonly field: string;
  readonly label: string;
}

export function SearchField({ query, field, label, focused }: Bound & { focused?: boolean }): VNode {
  const settled = query.get(field) ?? '';
  const [typed, setTyped] = useState<string | null>(null);
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => void (focused && input.current?.focus()), []);
  const settle = (text: string): void => {
    amend({ [field]: text, after: null });
    setTyped(null);
  };
  // A plain effect is cleaned up only after the next paint, by when its timer may have settled on older text.
  useLayoutEffect(() => {
    const path = location.pathname;
    const timer = setTimeout(() => typed !== null && path === location.pathname && settle(typed), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      placeholder={label}
      maxLength={1024}
      spellcheck={false}
      value={typed ?? settled}
      onInput={(event) => setTyped(event.currentTarget.value)}
      onKeyDown={(event) => {
        if (event.key !== 'Enter' && event.key !== 'Escape') return;
        // Escape would clear the field.
        event.preventDefault();
        settle(event.currentTarget.value);
        event.currentTarget.blur();
      }}
    />
  );
}

export function Choice(props: Bound & { options: readonly string[]; unset?: string; value?: string }): VNode {
  const { query, field, label, options, unset } = props;
  return (
    <label class="choice">
      {label}
      <select
        value={props.value ?? query.get(field) ?? ''}
        onChange={(event) => amend({ [field]: event.currentTarget.value, after: null })}
      >
        {unset && <option value="">{unset}</option>}
        {options.map((option) => (
          <option value={option}>{visible(option)}</option>
        ))}
      </select>
    </label>
  );
}

export function LabelFilter({ query }: { query: URLSearchParams }): VNode {
  const labels = query.getAll('label');
  function add(input: HTMLInputElement): void {
    if (input.value === '' || !input.reportValidity()) return;
    const key = input.value.slice(0, input.value.indexOf('=') + 1);
    amend({ label: [...labels.filter((label) => !label.startsWith(key)), input.value], after: null });
    input.value = '';
  }
  return (
    <>
      <input
        key="field"
        class="label-field"
        aria-label="Add a label"
        placeholder="label=value"
        title="KEY=VALUE, then Enter"
        pattern="[^=]+=.*"
        onKeyDown={(event) => event.key === 'Enter' && add(event.currentTarget)}
      />
      {labels.map((label) => (
        <button
          key={label}
          type="button"
          class="chip"
          aria-label={`Remove ${visible(label)}`}
          onClick={() => amend({ label: labels.filter((other) => other !== label), after: null })}
        >
          <Text>{label}</Text> ×
        </button>
      ))}
    </>
  );
}
