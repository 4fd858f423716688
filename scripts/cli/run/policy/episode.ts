// The model's turns in one sandbox. Each reply is remembered, so on a replay this loop asks the server nothing.
import type { Sandbox } from '../../../../sdk/index.js';
import type { CommandRecord } from '../../command-record.js';
import type { Completion } from './answers.js';
import { moveOf, observationOf } from './dialogue.js';
import { modelFailure, type ModelServer, type Reply } from './model-server.js';

export interface Policy {
  readonly server: ModelServer;
  /** A request's body, less its messages. */
  readonly parameters: Readonly<Record<string, unknown>>;
  readonly systemPrompt: string;
  readonly turnsMax: number;
}

export interface Episode {
  /** Null if an error came first. */
  end: 'finished' | 'turns' | 'context' | null;
  readonly messages: { readonly role: 'system' | 'user' | 'assistant'; readonly content: string }[];
  readonly replies: Completion[];
}

interface Stage {
  readonly box: Sandbox;
  readonly task: string;
  readonly prompt: string;
  readonly run: (command: string) => Promise<CommandRecord>;
}

/** Fills `episode` as it goes, so that an error leaves what came before it. */
export async function playEpisode(policy: Policy, stage: Stage, episode: Episode): Promise<void> {
  const { server, parameters, systemPrompt, turnsMax } = policy;
  const { messages, replies } = episode;
  if (systemPrompt) messages.push({ role: 'system', content: systemPrompt });
  messages.push({ role: 'user', content: stage.prompt });

  for (let turn = 0; turn < turnsMax; turn++) {
    const request = { ...parameters, messages };
    const sample = async (): Promise<Reply> => {
      const reply = await server.complete(request, stage.task);
      if (reply.choices || turn > 0) return reply;
      // The model never had a move, so there is nothing to score.
      const message = `The prompt and --max-tokens do not fit the model's context (${reply.overflow}).`;
      throw server.failed(stage.task, modelFailure('model-refused', 'caller', message));
    };
    const reply = await stage.box.remember(`turn-${turn}`, sample, { inputs: { request, turnsMax } });
    if (!reply.choices) {
      episode.end = 'context';
      return;
    }
    const [{ message, finish_reason: finishReason }] = reply.choices;
    const content = message.content ?? '';
    replies.push(reply);
    messages.push({ role: 'assistant', content });

    const move = moveOf(content, finishReason === 'length');
    if (move.kind === 'finish') {
      episode.end = 'finished';
      return;
    }
    const answer = move.kind === 'run' ? observationOf(await stage.run(move.command)) : move.advice;
    messages.push({ role: 'user', content: answer });
  }
  episode.end = 'turns';
}
