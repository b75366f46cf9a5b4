// The client's calls.

import { NO_ID, banditIn, fromFallback, fromReply, newId, randomHex } from "./decision.js";
import type { Arm, ArmId, Context, DecideReply, Decision } from "./decision.js";
import { type ServiceError, Unreachable } from "./errors.js";
import { EVENTS_A_CALL, eventFields, refuseOutage, statusesIn } from "./events.js";
import type { BatchReply, RecordOptions, Recorded, UnitEvent } from "./events.js";
import { exact } from "./ids.js";
import { Link } from "./link.js";
import { Voider } from "./voider.js";

export type Status = "accepted" | "duplicate" | "unmatched" | "skipped";

export interface ClientOptions {
  apiKey?: string | undefined;
  /** For calls that name no other. */
  bandit?: string;
  /** The longest that a call takes, retries included. 1,000 by default. */
  timeoutMs?: number;
  /** Hears why a fallback was used. By default that goes to `console.warn`. */
  onFallback?: (error: Unreachable, bandit: string) => void;
}

type Values = readonly (string | number | boolean)[];

/** A feature has one of these values; or is within a range, both ends included; or has `all` of these values. */
export type FeatureTest = Values | { min?: number | undefined; max?: number | undefined; all?: Values | undefined };

/** All but the first two are the fields of /decide. */
export interface DecideOptions {
  /** The arm, or the slate, to return instead of throwing `Unreachable`. */
  fallback?: Arm | readonly Arm[];
  /**
   * Has the service make the id, as `public_reward` requires. If the answer is then lost, the decision cannot be
   * voided, so it is asked for again only if it is `deferred`.
   */
  public?: boolean;
  bandit?: string;
  arms?: readonly Arm[];
  decisionId?: string;
  explain?: boolean;
  slots?: number;
  exclude?: readonly (readonly ArmId[])[];
  slotNames?: readonly string[];
  deferred?: boolean;
  baseline?: ArmId | readonly ArmId[];
  rolloutKey?: string | number;
  unit?: string | number;
  where?: Record<string, FeatureTest>;
  without?: readonly ArmId[];
  /** The most slots that may share a `campaign`, or a value of a feature. */
  maxPer?: Record<string, number>;
  /** With history: arms to treat as liked for this request alone, such as the product on the page. */
  similarTo?: readonly ArmId[];
}

export interface RewardOptions {
  bandit?: string;
  /** A slate needs the `slot` or the `arm` that earned it, except for a metric of no slot, such as an unsubscribe. */
  slot?: number | string;
  arm?: ArmId;
  /** Such as an order's id. A second reward with the same one is a duplicate. */
  rewardId?: string | number;
  /** For a unit: the reward goes to its latest decision that has had this metric, such as "click". */
  after?: string;
}

function warn(error: Unreachable, bandit: string): void {
  console.warn(`Bandit ${bandit} gave no decision, so the fallback is used. ${error.message}`);
}

/** Make one and keep it. */
export class Client {
  readonly #bandit: string;
  readonly #onFallback: typeof warn;
  readonly #link: Link;
  readonly #voider: Voider;

  constructor(url: string, options: ClientOptions = {}) {
    const { apiKey, bandit = "default", timeoutMs = 1000, onFallback = warn, ...unknown } = options;
    const [typo] = Object.keys(unknown);
    if (typo) throw new TypeError(`"${typo}" is not an option. They are apiKey, bandit, timeoutMs and onFallback.`);
    this.#bandit = bandit;
    this.#onFallback = onFallback;
    this.#link = new Link(url, apiKey, timeoutMs);
    this.#voider = new Voider(this.#link);
  }

  /** Choose an arm, or one for each of `slots`. */
  async decide(context?: Context, options: DecideOptions = {}): Promise<Decision> {
    const { fallback, public: isPublic, bandit = this.#bandit, decisionId, ...request } = options;
    const { slotNames, rolloutKey, maxPer, similarTo, ...rest } = request;
    if (isPublic && decisionId != null) {
      throw new TypeError("A public decision has an id of the service's making. Leave out decisionId.");
    }
    const substitute = fallback == null ? null : fromFallback(bandit, fallback, options.slots || 1);
    const id = isPublic ? undefined : (decisionId ?? newId(bandit));
    const renamed = { decision_id: id, slot_names: slotNames, rollout_key: rolloutKey, max_per: maxPer };
    // `rest` goes last and unchecked, so that the service refuses a misspelt option.
    const fields = { bandit, context, ...renamed, similar_to: similarTo, ...rest };
    const attempts = { sent: 0, repeatable: Boolean(options.deferred) || !isPublic };
    if (decisionId != null) this.#voider.discard(bandit, decisionId);
    try {
      const decision = fromReply(bandit, await this.#link.post<DecideReply>("/decide", fields, "arm", attempts));
      if (!id || decision.logged || attempts.sent === 1) return decision;
      // An earlier attempt may have logged another arm under this id.
      this.#voider.add(bandit, id);
      return { ...decision, id: NO_ID };
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      // A caller who gets an error for an id of their own may ask again under it, and show the answer.
      if (id && attempts.sent && (substitute || decisionId == null)) this.#voider.add(bandit, id);
      if (!substitute) throw error;
      this.#onFallback(error, bandit);
      return substitute;
    }
  }

  /** Report a reward, or metrics by name, for a decision or for a unit's latest one. A fallback's is skipped. */
  async reward(
    target: Decision | string | { unit: string | number },
    outcome: number | Record<string, number>,
    options: RewardOptions = {},
  ): Promise<Status> {
    const { rewardId, ...rest } = options;
    const named = typeof outcome === "object" ? { metrics: outcome } : { reward: outcome };
    const fields = { ...named, reward_id: String(exact("rewardId", rewardId) ?? randomHex(16)), ...rest };
    if (!target || typeof target !== "object" || "slate" in target) return this.#report("/reward", target, fields);
    return this.#status("/reward", { ...fields, bandit: fields.bandit ?? this.#bandit, ...target });
  }

  /** Say that a deferred decision was shown: all of it, or these `slots`. */
  activate(decision: Decision | string, options: { slots?: readonly number[]; bandit?: string } = {}): Promise<Status> {
    return this.#report("/activate", decision, options);
  }

  /** Say that a decision was never shown. */
  void(decision: Decision | string, options: { bandit?: string } = {}): Promise<Status> {
    return this.#report("/void", decision, options);
  }

  /** Report what a unit did with an arm outside any decision, such as a purchase: a reward, or metrics by name. */
  async record(
    unit: string | number,
    arm: ArmId,
    outcome: number | Record<string, number> = 1,
    options: RecordOptions = {},
  ): Promise<Recorded> {
    const named = typeof outcome === "object" ? { metrics: outcome } : { reward: outcome };
    const fields = eventFields({ unit, arm, ...named, ...options }, this.#bandit);
    return (await this.#link.post<{ status: Recorded }>("/events", fields, "status")).status;
  }

  /**
   * A bad event fails alone: its result is the error, which is not thrown.
   * They go 1,000 to a call, and each call has the whole timeout.
   */
  async recordMany(events: Iterable<UnitEvent>, options: { bandit?: string } = {}): Promise<(Recorded | ServiceError)[]> {
    const requests = Array.from(events, (event) => eventFields(event, options.bandit ?? this.#bandit));
    const results: (Recorded | ServiceError)[] = [];
    for (let start = 0; start < requests.length; start += EVENTS_A_CALL) {
      const part = { requests: requests.slice(start, start + EVENTS_A_CALL) };
      const reply = await this.#link.post<BatchReply>("/events/batch", part, "results", undefined, refuseOutage);
      results.push(...statusesIn(reply));
    }
    return results;
  }

  /**
   * Say that `other`, such as a cookie, is `unit`, which takes over its decisions in every bandit.
   * Resolves to the number of bandits that knew `other`.
   */
  async merge(unit: string | number, other: string | number): Promise<number> {
    if (unit == null || other == null) throw new TypeError("Give both units.");
    // fetch takes these for steps in the path, however they are escaped.
    if (unit === "." || unit === "..") throw new TypeError(`The unit "${unit}" cannot be part of a URL.`);
    const path = `/units/${encodeURIComponent(exact("unit", unit))}/merge`;
    return (await this.#link.post<{ bandits: number }>(path, { from: other }, "bandits")).bandits;
  }

  /** Waits up to one timeout for the voids that are still to be sent. Call it before the process ends. */
  close(): Promise<void> {
    return this.#voider.close();
  }

  async #report(path: string, decision: Decision | string, fields: { bandit?: string }): Promise<Status> {
    const [id, own] = typeof decision === "string" ? [decision, banditIn(decision)] : [decision?.id, decision?.bandit];
    if (typeof id !== "string") throw new TypeError(`${path} needs a Decision or its id, a string.`);
    if (id === NO_ID) return "skipped";
    return this.#status(path, { ...fields, decision_id: id, bandit: fields.bandit ?? own ?? this.#bandit });
  }

  async #status(path: string, fields: object): Promise<Status> {
    return (await this.#link.post<{ status: Status }>(path, fields, "status")).status;
  }
}
