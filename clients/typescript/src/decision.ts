// A decision as the caller holds it, and the ids that stand for one.

import { exact } from "./ids.js";

/** An integer past 2^53 is given, and comes back, as a string. */
export type ArmId = string | number;
/** Named features, or a list of numbers. */
export type Context = object;
export type Arm = ArmId | { id: ArmId; features?: Context; value?: number; cost?: number };

export interface Slot {
  arm: ArmId;
  /** Given the slots before it. Null for a fallback. */
  propensity: number | null;
}

/** Plain data, so it survives JSON. `arm` and `propensity` are the first slot's. */
export interface Decision extends Slot {
  /** All that `reward`, `activate` and `void` need. */
  id: string;
  bandit: string;
  slate: Slot[];
  source: "policy" | "baseline" | "fallback";
  isFallback: boolean;
  logged: boolean;
  /** It is the unit's sticky decision, given again. */
  repeat: boolean;
  modelVersion: number | null;
  /** By arm, with `explain`; as are `scores`. */
  probabilities?: Record<string, number>;
  scores?: Record<string, number>;
  /** With `explain` and history: for a shown arm, the liked arms that led to it. */
  because?: Record<string, ArmId[]>;
}

export interface DecideReply extends Pick<Decision, keyof Slot | "source" | "logged" | "probabilities" | "scores"> {
  decision_id: string;
  model_version: number;
  repeat?: boolean;
  slate?: Slot[];
}

/** Stands for a decision that the service must hear nothing of, in whichever process its id ends up. */
export const NO_ID = "~none";

// The client's ids and the service's both begin with their bandit.
const NAMES_ITS_BANDIT = /^([\w.-]+)(?:~[0-9a-f]{32}|\.[0-9a-f]{43})$/;

export function randomHex(bytes: number): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (n) => n.toString(16).padStart(2, "0")).join("");
}

/** Its first 12 digits are the time, by which the service tells a late reward from one for an unknown decision. */
export function newId(bandit: string): string {
  return `${bandit}~${Date.now().toString(16).padStart(12, "0")}${randomHex(10)}`;
}

export function banditIn(id: string): string | undefined {
  return NAMES_ITS_BANDIT.exec(id)?.[1];
}

export function fromReply(bandit: string, reply: DecideReply): Decision {
  const { decision_id: id, model_version: modelVersion, arm, propensity, ...rest } = reply;
  const slate = [{ arm, propensity }];
  return { id, bandit, arm, propensity, slate, isFallback: false, repeat: false, modelVersion, ...rest };
}

export function fromFallback(bandit: string, fallback: Arm | readonly Arm[], slots: number): Decision {
  const arms = [fallback].flat().slice(0, slots);
  const slate = arms.map((arm) => ({ arm: exact("fallback", typeof arm === "object" ? arm.id : arm), propensity: null }));
  if (!slate[0]) throw new TypeError("The fallback needs at least one arm.");
  if (slate.some((slot) => slot.arm == null)) throw new TypeError('An arm of the fallback has no "id".');
  const unlogged = { id: NO_ID, logged: false, repeat: false, modelVersion: null };
  return { ...unlogged, bandit, ...slate[0], slate, source: "fallback", isFallback: true };
}
