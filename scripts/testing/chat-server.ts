// An OpenAI-compatible chat server on loopback, whose replies a test chooses. It keeps every request.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';

export interface ChatRequest {
  readonly model: string;
  readonly messages: { role: string; content: string }[];
}

type Respond = (response: ServerResponse) => void;
/** Text is the model's reply. A function writes the response itself. */
export type Answer = string | Respond;

export function completionOf(content: string | null, finishReason = 'stop'): object {
  const logprobs = { content: [{ token: 'a', logprob: -Math.random() }] };
  const choice = { message: { role: 'assistant', content }, finish_reason: finishReason, logprobs };
  return { id: randomUUID(), model: 'tiny', choices: [choice] };
}

export function raw(status: number, body: string | object): Respond {
  return (response) => response.writeHead(status).end(typeof body === 'string' ? body : JSON.stringify(body));
}

export class ChatServer {
  readonly requests: ChatRequest[] = [];
  models = ['tiny'];
  key: string | null = null;
  private port = 0;
  private readonly server = createServer((request, response) => {
    const { url, headers } = request;
    text(request).then(
      (body) => this.route(url, headers.authorization, body)(response),
      () => response.destroy(),
    );
  });

  private constructor(public answer: (request: ChatRequest) => Answer) {}

  static async start(
    t: { teardown(work: () => void): void },
    answer: ChatServer['answer'],
  ): Promise<ChatServer> {
    const chat = new ChatServer(answer);
    await once(chat.server.listen(0, '127.0.0.1'), 'listening');
    chat.port = (chat.server.address() as AddressInfo).port;
    t.teardown(() => chat.server.close().closeAllConnections());
    return chat;
  }

  get url(): string {
    return `http://127.0.0.1:${this.port}/v1`;
  }

  private route(url: string | undefined, authorization: string | undefined, body: string): Respond {
    let answer: Answer;
    if (this.key && authorization !== `Bearer ${this.key}`) {
      answer = raw(401, { error: { message: `Incorrect key: ${authorization}` } });
    } else if (url === '/v1/models') answer = raw(200, { data: this.models.map((id) => ({ id })) });
    else if (url !== '/v1/chat/completions') answer = raw(404, 'Not Found');
    else {
      const request = JSON.parse(body) as ChatRequest;
      this.requests.push(request);
      answer = this.models.includes(request.model)
        ? this.answer(request)
        : raw(404, { error: { message: `The model ${request.model} does not exist.` } });
    }
    return typeof answer === 'string' ? raw(200, completionOf(answer)) : answer;
  }
}
