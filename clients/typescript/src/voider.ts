// Voids decisions that may have been logged, but whose answer never reached the caller.

import { type ServiceError, Unreachable } from "./errors.js";
import { type Link, sleep } from "./link.js";

const PAUSES_MS = [0, 250, 1000, 2000, 4000, 8000, 16000];
const MOST_WAITING = 1000;
const MOST_AT_ONCE = 4;

export class Voider {
  readonly #link: Link;
  readonly #tasks = new Map<string, { stop: AbortController; done: Promise<void> }>();
  /** Each lane sends one void at a time, so that a struggling service is not flooded. */
  readonly #lanes: Promise<unknown>[] = Array(MOST_AT_ONCE).fill(Promise.resolve());

  constructor(link: Link) {
    this.#link = link;
  }

  add(bandit: string, id: string): void {
    const key = `${bandit}/${id}`;
    if (this.#tasks.has(key) || this.#tasks.size >= MOST_WAITING) return;
    const stop = new AbortController();
    const done = this.#void({ bandit, decision_id: id }, stop.signal).then(() => {
      if (!stop.signal.aborted) this.#tasks.delete(key);
    });
    this.#tasks.set(key, { stop, done });
  }

  discard(bandit: string, id: string): void {
    this.#tasks.get(`${bandit}/${id}`)?.stop.abort();
    this.#tasks.delete(`${bandit}/${id}`);
  }

  /** Gives those that are waiting one timeout more. */
  async close(): Promise<void> {
    const waiting = new AbortController();
    const all = Promise.all([...this.#tasks.values()].map((task) => task.done));
    await Promise.race([all, sleep(this.#link.timeoutMs, waiting.signal)]);
    waiting.abort();
    for (const task of this.#tasks.values()) task.stop.abort();
    this.#tasks.clear();
  }

  async #void(fields: object, stopped: AbortSignal): Promise<void> {
    for (const pause of PAUSES_MS) {
      await sleep(pause, stopped, true);
      const turn = this.#lanes.shift()!.then(() => stopped.aborted || this.#send(fields));
      this.#lanes.push(turn);
      if (await turn) return;
    }
  }

  /** Resolves to whether the matter is settled. */
  #send(fields: object): Promise<boolean> {
    return this.#link.post("/void", fields, "status").then(
      () => true,
      // A void can overtake its decision, which is then still unknown.
      (error: ServiceError) => error.code !== "unknown_decision" && !(error instanceof Unreachable),
    );
  }
}
