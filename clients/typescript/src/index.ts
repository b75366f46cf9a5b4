export { Client } from "./client.js";
export type { ClientOptions, DecideOptions, FeatureTest, RewardOptions, Status } from "./client.js";
export type { Arm, ArmId, Context, Decision, Slot } from "./decision.js";
export type { RecordOptions, Recorded, UnitEvent } from "./events.js";
export { ServiceError, Unreachable } from "./errors.js";
