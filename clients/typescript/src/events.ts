// Events as the service takes them, and its answers to a batch.

import { randomHex } from "./decision.js";
import type { ArmId, Context } from "./decision.js";
import { ServiceError, Unreachable } from "./errors.js";
import { checkIds, exact } from "./ids.js";

export type Recorded = "accepted" | "duplicate";

export interface RecordOptions {
  bandit?: string;
  /** Now by default. A string is ISO 8601, with a zone. */
  time?: Date | string;
  /** Such as an order's id. A second event of this unit and arm with the same one is a duplicate. */
  eventId?: string | number;
  context?: Context;
}

/** With neither `reward` nor `metrics`, the reward is 1. */
export interface UnitEvent extends RecordOptions {
  unit: string | number;
  arm: ArmId;
  reward?: number;
  metrics?: Record<string, number>;
}

export interface BatchReply {
  results: ({ status: Recorded } | { error: { code: string; message: string } })[];
}

export const EVENTS_A_CALL = 1000;
const PASSING = ["store_unavailable", "store_full", "not_ready", "overloaded", "draining"];

/** Unknown fields stay, so that the service refuses a misspelt one. */
export function eventFields(event: UnitEvent, bandit: string): object {
  const { eventId, ...rest } = event;
  // JSON would make it null, which means now.
  if (rest.time instanceof Date && Number.isNaN(rest.time.getTime())) throw new TypeError('"time" is an invalid Date.');
  checkIds(rest);
  return { event_id: String(exact("eventId", eventId) ?? randomHex(12)), ...rest, bandit: rest.bandit ?? bandit };
}

/** An outage is no fault of one event's, so it fails the call, which is then tried again. */
export function refuseOutage({ results }: BatchReply): void {
  for (const result of results) {
    if ("error" in result && PASSING.includes(result.error.code)) {
      throw new Unreachable(result.error.code, result.error.message, 503);
    }
  }
}

export function statusesIn({ results }: BatchReply): (Recorded | ServiceError)[] {
  return results.map((each) => ("error" in each ? new ServiceError(each.error.code, each.error.message) : each.status));
}
