// One step: what was asked, how it ended, and what came back.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { SandboxInfo } from '../../../../actors/protocol/info.js';
import { showSpan } from '../../../replay/timeline-words.js';
import type { Part, StepView } from '../../api.js';
import { linkTo, type Fields } from '../address.js';
import { useReply } from '../requests.js';
import { showBytes, showCount, visible } from '../words.js';
import { Badge, Facts, Text } from './basics.js';
import { Terminal } from './terminal.js';

const CHILDREN_SHOWN = 8;

interface StepProps {
  readonly sandbox: SandboxInfo;
  readonly step: StepView;
  readonly open: boolean;
  /** One line, unless it is open. */
  readonly brief?: boolean;
  readonly onToggle: () => void;
}

function Picture({ link, width, height }: { link: string; width: number; height: number }): VNode {
  const [broken, setBroken] = useState(false);
  if (broken) return <p class="aside">This picture could not be loaded, or is damaged.</p>;
  const alt = `A picture of ${width} by ${height} pixels`;
  // Its box has its size before it loads, so that nothing moves when it does.
  const style = { '--width': `${width}px`, '--ratio': width / height };
  return <img src={link} style={style} alt={alt} onError={() => setBroken(true)} />;
}

function PartView(props: { part: Part; where: Fields } & Pick<StepProps, 'open' | 'onToggle'>): VNode {
  const { name, content, sizeBytes, writtenBytes } = props.part;
  const where = { ...props.where, part: name };
  const size = showBytes(sizeBytes);
  return (
    <div class={`part ${name}`}>
      {name !== 'stdout' && <span class="part-name">{name}</span>}
      {content.type === 'text' && <Terminal text={content.head} />}
      {content.type === 'text' && content.cut && (
        <>
          {props.open ? (
            <p class="aside gap">The middle of {size} is left out here. The download has it all.</p>
          ) : (
            <button type="button" class="aside gap" onClick={props.onToggle}>
              ⋯ show more of {size}
            </button>
          )}
          <Terminal text={content.tail} />
        </>
      )}
      {content.type === 'image' && <Picture link={linkTo('/api/image', where)} {...content} />}
      {content.type === 'binary' && <p class="aside">{size} that cannot be shown as text</p>}
      {content.type === 'unread' && <p class="aside">Loading {size}…</p>}
      {writtenBytes > sizeBytes && (
        <p class="aside warning">
          It wrote {showBytes(writtenBytes)}. The output limit kept {size}, from the beginning and the end.
        </p>
      )}
      {props.open && (
        <a class="aside" href={linkTo('/api/bytes', where)} download>
          Download {name} ({size})
        </a>
      )}
    </div>
  );
}

export function Step({ sandbox, step: listed, open, brief, onToggle }: StepProps): VNode {
  const where = { name: sandbox.name, attempt: sandbox.attempt, step: listed.number };
  const lacking = listed.running || listed.parts.some(({ content }) => content.type === 'unread');
  const wanted = open || (lacking && !brief);
  const link = linkTo('/api/step', { ...where, full: open ? 1 : null, running: listed.running ? 1 : null });
  const { value, failure } = useReply<StepView>(wanted ? link : null, { once: !listed.running });
  const step = value ?? listed;
  const children = open ? step.children : step.children.slice(0, CHILDREN_SHOWN);
  return (
    <div class={`step ${open ? 'open' : brief ? 'brief' : ''}`} data-step={step.number} data-kind={step.kind}>
      <div class="step-head">
        <a
          class={`number ${step.end.tone}`}
          href={linkTo('/rollout', where)}
          aria-label={`Link to step ${step.number}`}
        >
          {step.number}
        </a>
        <span class="kind">
          <Text>{step.kind}</Text>
        </span>
        <pre class="title">{visible(step.title)}</pre>
        <span class="ending">
          {step.end.text !== 'done' && (
            <Badge tone={step.running ? 'live' : step.end.tone}>{step.end.text}</Badge>
          )}
          <span class="time" title={`Began ${showSpan(step.atMs - sandbox.createdAtMs)} into the rollout`}>
            {step.durationMs === null ? '' : showSpan(step.durationMs)}
          </span>
          <button
            type="button"
            class="toggle"
            aria-expanded={open}
            aria-label={`All of step ${step.number}`}
            onClick={onToggle}
          />
        </span>
      </div>
      <div class="step-body">
        {step.parts.map((part) => (
          <PartView key={part.name} part={part} where={where} open={open} onToggle={onToggle} />
        ))}
        {step.writing !== null && (
          <div class="part">
            <span class="part-name">latest output</span>
            <Terminal text={step.writing} />
          </div>
        )}
        {step.error && (
          <p class={`fault ${step.end.tone}`}>
            <Text>{step.error}</Text>
          </p>
        )}
        {failure && (
          <p class="fault warning" role="alert">
            The rest of this step could not be loaded. <Text>{failure.message}</Text>
          </p>
        )}
        {children.length > 0 && (
          <div class="chips">
            {children.map(({ name }) => (
              <a class="chip" href={linkTo('/rollout', { name })}>
                <Text>{name}</Text>
              </a>
            ))}
            {children.length < step.children.length &&
              `and ${showCount(step.children.length - children.length)} more`}
          </div>
        )}
        {step.facts.length > 0 && <Facts facts={step.facts} />}
      </div>
    </div>
  );
}
