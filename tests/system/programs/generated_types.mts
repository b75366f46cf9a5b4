// Compiles only if the types that openapi-typescript generates take minimal requests, and still refuse wrong ones.
import type { DecideOptions } from "banditd-client";
import type { components, paths } from "./api.js";

type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : never;
type Decide = Json<paths["/decide"]["post"]["requestBody"]>;
type Reward = Json<paths["/reward"]["post"]["requestBody"]>;
type Put = paths["/bandits/{name}"]["put"];

export const decides: Decide[] = [{}, { context: { country: "FR" }, arms: ["sale", { id: "new" }] }];
export const rewards: Reward[] = [
  { decision_id: "id", reward: 1 },
  { unit: "user-17", metrics: { revenue: 59 } },
];
export const bandits: Json<Put["requestBody"]>[] = [
  {},
  { arms: ["sale", { id: "new", budget: { limit: 5 } }], feedback: { on_silence: 0 }, policy: { name: "uniform" } },
];
export const rollout = (view: Json<Put["responses"][200]>): number => view.rollout;

// @ts-expect-error
export const misspelt: Decide = { contexts: {} };
// @ts-expect-error
export const unaddressed: components["schemas"]["ActivateRequest"] = {};

// The client has an option for every field of /decide.
type Camel<Name> = Name extends `${infer Head}_${infer Tail}` ? `${Head}${Capitalize<Camel<Tail>>}` : Name;
export const option = (field: Camel<Exclude<keyof Decide, "context">>): keyof DecideOptions => field;
