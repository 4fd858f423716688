// A remembered reply of an OpenAI-compatible chat server, as people read it.

interface Choice {
  readonly message?: Readonly<Record<string, unknown>> | null;
  readonly finish_reason?: unknown;
  readonly logprobs?: { readonly content?: unknown } | null;
}

/** Its text, then a line of facts. Null for any other value, and for a reply that holds more than one text. */
export function chatReplyText(value: unknown): string | null {
  const { choices, model } = (value ?? {}) as Record<string, unknown>;
  if (!Array.isArray(choices) || choices.length !== 1) return null;
  const { message, finish_reason: reason, logprobs } = (choices[0] ?? {}) as Choice;
  if (typeof message?.content !== 'string') return null;
  if (Array.isArray(message.tool_calls) && message.tool_calls.length > 0) return null;

  const tokens = Array.isArray(logprobs?.content)
    ? (logprobs.content as ({ logprob?: unknown } | null)[])
    : [];
  const sum = tokens.reduce(
    (sum, token) => sum + (typeof token?.logprob === 'number' ? token.logprob : NaN),
    0,
  );
  const facts = [
    typeof model === 'string' && model,
    tokens.length > 0 &&
      `${tokens.length} token${tokens.length > 1 ? 's' : ''}, log-probability ${sum.toFixed(2)}`,
    typeof reason === 'string' && reason !== 'stop' && `ended by ${reason}`,
  ].filter(Boolean);
  const reasoning = message.reasoning_content ?? message.reasoning;
  return [
    typeof reasoning === 'string' && reasoning && `<think>${reasoning}</think>`,
    message.content.trimEnd() || '""',
    facts.length > 0 && `(${facts.join(', ')})`,
  ]
    .filter(Boolean)
    .join('\n');
}
