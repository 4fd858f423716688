import type { Items } from '../../actors/ports/images.js';
import type { SandboxEvent } from '../../actors/protocol/events.js';
import { contentName, isChosenName } from '../../actors/protocol/images.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import type { LayerObserver } from '../world/layers.js';
import type { Court } from './court.js';
import type { Attempt } from './facts.js';

/** Checks that no layer is ever missing that a name or a kept trajectory needs. */
export class LayerJudge implements LayerObserver {
  private readonly uses: { attempt: Attempt; image: ResolvedImage; given: boolean }[] = [];

  constructor(private readonly court: Court) {}

  stored(attempt: Attempt, event: SandboxEvent): void {
    if (event.type === 'step-finished' && event.error?.code === 'layer-unreadable')
      this.court.verdict.violate('kept-layers', `Step ${event.number} of ${attempt.title} has lost a layer.`);
    if (event.type !== 'created' && event.type !== 'captured') return;
    const image = event.type === 'created' ? event.spec.image : event.image;
    this.uses.push({ attempt, image, given: event.type === 'captured' });
    this.requireWhole(attempt.title, image);
  }

  named(name: string, image: ResolvedImage): void {
    this.court.transcript.note('layers', `names ${short(name)}: ${image.layers.map(short).join(' ')}`);
    this.requireWhole(`The name ${short(name)}`, image);
  }

  taken(kind: keyof Items, item: string): void {
    const { transcript, verdict, world } = this.court;
    const what = `${kind === 'layers' ? 'layer' : 'record'} ${short(item)}`;
    transcript.note('layers', `collects ${what}`);
    if (kind === 'layers') world.faults.add('layer-collected');
    const user = this.userOf(kind, item);
    if (user) verdict.violate('kept-layers', `The ${what} is collected, though ${user} needs it.`);
  }

  /** The layers that nothing needs. */
  garbage(): string[] {
    const { layers, names } = this.court.world.layers;
    const needed = [
      ...[...names].filter(([name]) => isChosenName(name)).map(([, { image }]) => image),
      ...this.uses.filter(({ attempt }) => !attempt.purged).map(({ image }) => image),
    ].flatMap((image) => image.layers);
    return [...layers].filter((layer) => !needed.includes(layer));
  }

  private userOf(kind: keyof Items, item: string): string | undefined {
    const kept = this.uses.filter(({ attempt }) => !attempt.purged);
    if (kind === 'names') {
      if (isChosenName(item)) return 'whoever chose it';
      // A resumed worker is given this name again, and may start a sandbox from it.
      return kept.find(({ image, given }) => given && contentName(image) === item)?.attempt.title;
    }
    const name = [...this.court.world.layers.names].find(([, { image }]) => image.layers.includes(item))?.[0];
    return name
      ? `the name ${short(name)}`
      : kept.find(({ image }) => image.layers.includes(item))?.attempt.title;
  }

  private requireWhole(user: string, { layers }: ResolvedImage): void {
    const missing = layers.find((layer) => !this.court.world.layers.has([layer]));
    if (missing)
      this.court.verdict.violate('kept-layers', `${user} is stored without its layer ${short(missing)}.`);
  }
}

export const short = (name: string): string => name.replace(/^(sha256:.{6}).*/, '$1');
