import type { Work } from '../../actors/ports/backend.js';
import { RollboxError } from '../../actors/protocol/errors.js';
import type { Box } from '../world/box.js';
import type { Kept } from '../world/files.js';
import type { Ledger, RestCall } from '../world/ledger.js';
import type { Court } from './court.js';
import { labelOf, type StepFacts } from './facts.js';

/** Checks what really happens on the machines against what the store holds at that moment. */
export class MachineJudge implements Ledger {
  constructor(private readonly court: Court) {}

  created(box: Box): void {
    const { facts, verdict, settings } = this.court;
    const { machine } = box;
    this.note(box, 'starts');
    const attempt = facts.attempts.get(box.id);
    if (!attempt) return verdict.violate('journal-first', `${box.id} is started before it is recorded.`);
    if (attempt.ready || attempt.created.node !== machine.name) {
      verdict.violate('at-most-once', `${attempt.title} is started afresh on ${machine.name}.`);
    }
    this.court.quotas.started(box);
    const held = [...machine.boxes.keys()].filter((id) => !facts.attempts.get(id)?.ended).length;
    if (held > settings.sandboxesMax) {
      verdict.violate(
        'bounds',
        `${machine.name} holds ${held} sandboxes, and may hold ${settings.sandboxesMax}.`,
      );
    }
  }

  began(box: Box, number: number, work: Work): void {
    const { verdict } = this.court;
    const label = labelOf(work);
    this.note(box, `begins step ${number}: "${label}"`);
    const step = this.stepOf(box, number);
    if (step?.label !== label) {
      return verdict.violate('journal-first', `"${label}" begins in ${box.id} before it is recorded.`);
    }
    if (step.begun) verdict.violate('at-most-once', `"${label}" runs twice in ${box.id}.`);
    step.begun = true;
    this.court.rests.began(box, number);
  }

  ended(box: Box, number: number, end: Kept | RollboxError): void {
    this.note(box, `ends step ${number}${end instanceof RollboxError ? `: ${end.code}` : ''}`);
    const step = this.stepOf(box, number);
    if (step) step.realEnd = end;
  }

  acknowledged(box: Box, number: number): void {
    if (this.stepOf(box, number)?.finished || this.court.facts.attempts.get(box.id)?.ended) return;
    this.court.verdict.violate(
      'journal-first',
      `${box.id} forgets step ${number} before its end is recorded.`,
    );
  }

  asked(box: Box, what: RestCall): void {
    this.note(box, `is asked to ${what}`);
    this.court.rests.asked(box, what);
  }

  died(box: Box): void {
    this.note(box, 'dies');
    const attempt = this.court.facts.attempts.get(box.id);
    if (attempt) attempt.died = true;
  }

  destroyed(box: Box): void {
    this.note(box, 'is removed');
    const attempt = this.court.facts.attempts.get(box.id);
    if (box.alive && attempt?.ready && !attempt.ended) {
      this.court.verdict.violate(
        'just-end',
        `${attempt.title} is removed while its journal says that it runs.`,
      );
    }
  }

  misused(problem: string): void {
    this.court.verdict.violate('port-contract', `${problem}.`);
  }

  private stepOf(box: Box, number: number): StepFacts | undefined {
    return this.court.facts.attempts.get(box.id)?.steps[number - 1];
  }

  private note(box: Box, text: string): void {
    this.court.transcript.note(box.machine.name, `box ${box.id} ${text}`);
  }
}
