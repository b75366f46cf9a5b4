// A user's program, written against the second release. It must compile and run unchanged on every later one.
//
//     node program.mjs URL
//
// It reads BANDITD_API_KEY and BANDITD_ADMIN_KEY.

import { Client, ServiceError, Unreachable } from "banditd-client";
import type { Arm, ArmId, ClientOptions, Context, DecideOptions, Decision } from "banditd-client";
import type { RewardOptions, Slot, Status } from "banditd-client";
import { track } from "banditd-client/browser";

declare const process: { argv: string[]; env: Record<string, string | undefined> };

function same(found: unknown, expected: unknown): void {
  const [one, other] = [JSON.stringify(found), JSON.stringify(expected)];
  if (one !== other) throw new Error(`Expected ${other}, and found ${one}.`);
}

async function errorOf(call: Promise<unknown>): Promise<ServiceError> {
  const error: unknown = await call.then(() => new Error("The call did not fail."), (cause) => cause);
  if (error instanceof ServiceError) return error;
  throw error;
}

// It needs a page, so it is only compiled.
export function trackBanner(element: HTMLElement, decision: Decision): () => void {
  return track(element, url, { decisionId: decision.id, slot: 0, reward: 1 });
}

const url = process.argv[2];
const bandit = "typescript";
const arms: Arm[] = ["a", "b", { id: 7, features: { kind: "hat" }, value: 2, cost: 0.1 }];
const created = await fetch(`${url}/bandits/${bandit}`, {
  method: "PUT",
  headers: { Authorization: `Bearer ${process.env.BANDITD_ADMIN_KEY}` },
  body: JSON.stringify({ arms, policy: { name: "thompson" }, sticky_seconds: 3600, public_reward: 1 }),
});
same(created.status, 200);

const settings: ClientOptions = { apiKey: process.env.BANDITD_API_KEY, bandit, timeoutMs: 60_000 };
const client = new Client(url, settings);
const context: Context = { country: "FR", tags: new Set(["x"]), taste: new Float32Array([1, 2]) };

const own = await client.decide(context, { arms, fallback: "a", decisionId: "order-1", explain: true });
same([own.id, own.bandit, own.source], ["order-1", bandit, "policy"]);
same([own.logged, own.isFallback, own.repeat, own.modelVersion], [true, false, false, 0]);
same([own.probabilities?.[own.arm], Object.keys(own.scores ?? {}).length], [own.propensity, 3]);
const status: Status = await client.reward(own, 1, { rewardId: 1 });
same([status, await client.reward("order-1", 1, { bandit })], ["accepted", "duplicate"]);

const layout: DecideOptions = { slots: 2, exclude: [["a"], []], slotNames: ["top", "end"], deferred: true };
const page = await client.decide([1.5], { ...layout, baseline: ["b"], rolloutKey: "user", bandit });
const second: Slot = page.slate[1];
const earned: RewardOptions = { arm: second.arm satisfies ArmId };
same(await client.activate(page, { slots: [0], bandit }), "accepted");
same([await client.reward(page.id, 1, { slot: "top" }), await client.reward(page, 0, earned)], ["accepted", "accepted"]);

const first = await client.decide({}, { unit: "user-17", where: { kind: ["hat"] }, without: ["a"] });
const again = await client.decide({}, { unit: "user-17" });
same([first.arm, again.id, again.repeat], [7, first.id, true]);
same(await client.reward({ unit: "user-17" }, { revenue: 59 }, { arm: 7, rewardId: "order-2" }), "accepted");
same(await client.reward({ unit: "nobody" }, 1), "unmatched");

const unseen = await client.decide(undefined, { public: true });
same(await client.void(unseen, { bandit }), "accepted");
const refusal = await errorOf(client.reward(unseen, 1));
same([refusal.code, refusal.status, refusal instanceof Unreachable], ["decision_voided", 410, false]);
await client.close();

// From here on, the network is down.
globalThis.fetch = () => Promise.reject(new TypeError("fetch failed"));
const heard: unknown[] = [];
const onFallback = (error: Unreachable, name: string) => void heard.push(error instanceof Unreachable, name);
const cutOff = new Client(url, { timeoutMs: 100, onFallback });
const fallback = await cutOff.decide({}, { fallback: ["b", { id: "a" }], slots: 2 });
same([fallback.arm, fallback.source, fallback.isFallback, fallback.propensity], ["b", "fallback", true, null]);
same([heard, await cutOff.reward(fallback, 1)], [[true, "default"], "skipped"]);
same((await errorOf(cutOff.decide())) instanceof Unreachable, true);
await cutOff.close();

console.log("Done.");
