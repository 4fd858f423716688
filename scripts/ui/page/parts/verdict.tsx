import type { VNode } from 'preact';
import type { Verdict } from '../../../replay/timeline-verdict.js';
import { Reward, Text } from './basics.js';

interface VerdictProps {
  readonly verdict: Verdict;
  readonly linkOf: (step: number) => string;
}

export function VerdictCard({ verdict: { tone, headline, reward, findings }, linkOf }: VerdictProps): VNode {
  return (
    <section class={`card verdict ${tone}`} aria-label="Verdict">
      <div class="score">
        <span class="eyebrow">Reward</span>
        <Reward value={reward} />
      </div>
      <h2>{headline}</h2>
      <ul>
        {findings.map(({ step, text, tone }) => (
          <li class={tone}>
            <a href={step === null ? undefined : linkOf(step)}>
              <Text>{text}</Text>
            </a>
          </li>
        ))}
      </ul>
    </section>
  );
}
