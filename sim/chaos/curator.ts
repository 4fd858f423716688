import { hasCode, RollboxError } from '../../actors/protocol/errors.js';
import { isChosenName } from '../../actors/protocol/images.js';
import type { Client } from '../../sdk/client/client.js';
import type { Sandbox } from '../../sdk/client/sandbox.js';
import { OPERATOR } from '../judge/journals.js';
import { short } from '../judge/layers.js';
import type { Dice } from '../world/dice.js';
import { Site } from '../world/process.js';
import type { Stage } from './stage.js';

const CALLER = `${OPERATOR}2`;

/** Somebody who makes images, moves and removes their names, and collects garbage, all at the worst moments. */
export class Curator {
  private readonly client: Client;
  private readonly dice: Dice;
  private made = 0;

  constructor(private readonly stage: Stage) {
    this.client = stage.cluster.startCaller(new Site(CALLER), CALLER, stage.beats(10)).client;
    this.dice = stage.world.dice('curator');
  }

  /** Makes an image that only its name keeps, then has its last users race its removal and two collections. */
  async curate(): Promise<void> {
    const { stage, dice } = this;
    const { images } = this.client;
    const name = `image${++this.made}`;
    stage.fault('collection', name);
    const collecting = this.collectTwice();
    const id = await this.withSandbox('base', async (box) => {
      await box.files.write('/made', name);
      return box.snapshot({ name });
    });
    await collecting;
    if (!id) return;
    const from = (): string => dice.pick([name, id]);
    const check = async (box: Sandbox): Promise<void> => {
      if (Buffer.from(await box.files.read('/made')).toString() === name) return;
      stage.verdict.violate('inheritance', `${box.id} lacks the files of ${name}.`);
    };
    await Promise.all([
      this.soon(async () => {
        await this.tried(dice.chance(0.5) ? images.remove(name) : images.remove(dice.pick([name, 'latest'])));
        await this.collectTwice();
      }),
      this.soon(() => this.withSandbox(from(), check)),
      this.soon(() => dice.chance(0.5) && this.tried(images.define({ name: 'latest', from: from() }))),
      this.soon(() => dice.chance(0.1) && this.tried(images.find(id))),
    ]);
    await this.collectTwice();
  }

  /** Once all is calm: lets what crashes left lapse, removes every name, collects, and says what should have gone. */
  async clearOut(): Promise<string[]> {
    const { layers, world } = this.stage;
    const { images } = this.client;
    for (const hold of world.layers.holds) if (!hold.owner?.alive) hold.untilMs = 0;
    for (const name of [...world.layers.names.keys()])
      if (name !== 'base' && isChosenName(name)) await images.remove(name);
    const garbage = layers.garbage();
    await images.gc();
    return garbage
      .filter((layer) => world.layers.has([layer]))
      .map((layer) => `${short(layer)} is not collected`);
  }

  private async collectTwice(): Promise<void> {
    const collect = (): Promise<unknown> => this.soon(() => this.tried(this.client.images.gc()));
    await Promise.all([collect(), collect()]);
  }

  /** After a time in which a collection may get anywhere. */
  private async soon(act: () => unknown): Promise<void> {
    await this.stage.pause(this.dice.spread(1, 100) * this.stage.world.delayMs());
    await act();
  }

  /** Its trajectory is deleted afterwards, and so keeps no layer. */
  private async withSandbox<T>(image: string, use: (box: Sandbox) => Promise<T>): Promise<T | null> {
    const { stage, client } = this;
    const name = `c${++this.made}`;
    for (const what of ['stopped', 'deleted'] as const) stage.facts.permit(name, what);
    const box = await this.tried(client.sandbox({ name, image, idleTimeoutMs: stage.beats(40) }));
    const value =
      box &&
      (await use(box).catch((error: unknown) => (stage.callers.failed(CALLER, name, box.id, error), null)));
    await this.tried(client.delete(name));
    return value;
  }

  /** Names come and go, and faults strike, but a name that is found has its layers. */
  private async tried<T>(call: Promise<T>): Promise<T | null> {
    const { verdict } = this.stage;
    try {
      return await call;
    } catch (error) {
      if (!(error instanceof RollboxError)) verdict.threw(error);
      else if (hasCode(error, 'layer-unreadable'))
        verdict.violate('kept-layers', `${CALLER} gets: ${error.message}`);
      else if (error.blame !== 'platform' && !['not-found', 'expired', 'stopped'].includes(error.code))
        verdict.violate('blame', `${CALLER} gets ${error.code}: ${error.message}`);
      return null;
    }
  }
}
