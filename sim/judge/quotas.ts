import type { Quota } from '../../actors/protocol/projects.js';
import { projectOf } from '../../actors/protocol/subjects.js';
import type { Box } from '../world/box.js';
import type { Court } from './court.js';
import type { Attempt } from './facts.js';

/** A clock that is further off than this can gain a project creations. */
const SKEW_MS_MAX = 2500;

interface Promised {
  readonly parent: string | null;
  readonly quota: Quota;
  readonly sinceMs: number;
  creations: number;
}

/** Checks what is really on the machines against the quotas that were asked for. It never reads their journal. */
export class QuotaJudge {
  private readonly projects = new Map<string, Promised>();
  private readonly fenced = new Set<string>();
  /** Their node has been declared dead. It may run them on until it hears so. */
  private readonly writtenOff = new Set<Attempt>();

  constructor(private readonly court: Court) {}

  /** Call this before the project is asked for. `quota` is the most that it will ever be given. */
  expect(id: string, parent: string | null, quota: Quota): void {
    if (!this.projects.has(id))
      this.projects.set(id, { parent, quota, sinceMs: this.court.nowMs, creations: 0 });
  }

  isLimited(attempt: Attempt): boolean {
    return this.projects.has(projectOf(attempt.key));
  }

  membership(node: string, events: readonly { type: string }[]): void {
    for (const { type } of events) {
      if (type === 'started') this.fenced.delete(node);
      if (type !== 'fenced') continue;
      this.fenced.add(node);
      for (const attempt of this.court.facts.attempts.values())
        if (attempt.created.node === node) this.writtenOff.add(attempt);
    }
  }

  born(attempt: Attempt): void {
    const { verdict, nowMs, skewMsMax } = this.court;
    if (this.fenced.has(attempt.created.node)) this.writtenOff.add(attempt);
    for (const [id, project] of this.lineageOf(attempt)) {
      const perSecond = project.quota.creationsPerSecond;
      if (perSecond == null || skewMsMax > SKEW_MS_MAX) continue;
      const seconds = (nowMs - project.sinceMs + 2 * skewMsMax + 1) / 1000;
      if (++project.creations > Math.max(1, perSecond) + perSecond * seconds)
        verdict.violate(
          'quota',
          `${id} has had ${project.creations} creations in ${seconds} s, at ${perSecond} a second.`,
        );
    }
  }

  started(box: Box): void {
    const { facts, machines, verdict } = this.court;
    const attempt = facts.attempts.get(box.id);
    for (const [id, { quota }] of attempt ? this.lineageOf(attempt) : []) {
      const held = machines
        .flatMap(({ boxes }) => [...boxes.keys()])
        .flatMap((boxId) => facts.attempts.get(boxId) ?? [])
        .filter((one) => !(one.ended && this.writtenOff.has(one)) && this.lineageOf(one).has(id));
      for (const resource of ['sandboxes', 'cpus', 'memoryMb'] as const) {
        const total = held.reduce(
          (sum, { created }) => sum + (resource === 'sandboxes' ? 1 : created.spec[resource]),
          0,
        );
        if (total <= (quota[resource] ?? Infinity)) continue;
        const titles = held.map(({ title }) => title).join(', ');
        verdict.violate(
          'quota',
          `${id} holds ${total} ${resource} (${titles}), and may hold ${quota[resource]}.`,
        );
      }
    }
  }

  private lineageOf(attempt: Attempt): Map<string, Promised> {
    const lineage = new Map<string, Promised>();
    for (let id: string | null = projectOf(attempt.key); id !== null;) {
      const project = this.projects.get(id);
      if (project) lineage.set(id, project);
      id = project?.parent ?? null;
    }
    return lineage;
  }
}
