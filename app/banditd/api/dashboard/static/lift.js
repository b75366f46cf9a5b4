// Is it winning?

import { h, hint } from "./dom.js";
import { orDash, range, signed } from "./format.js";

const RIVALS = { baseline: "your baseline", uniform: "choosing at random" };
const tone = (lift) => (lift.low > 0 ? "better" : lift.high < 0 ? "worse" : "unknown");
const rivalIn = (lifts) => (lifts.baseline.measurable ? "baseline" : "uniform");

// Undefined for a metric that has no lift.
export function liftsIn(bandit, metric) {
  if (!metric || metric === "objective") return bandit.lift;
  const own = new Map(Object.entries(bandit.lift_by_metric)).get(metric);
  return own ?? (metric === "worth" ? bandit.lift_in_worth : null) ?? undefined;
}

export function liftBadge(lifts, isLive) {
  if (!isLive || !lifts) return h("strong", { class: "unknown" }, "Unknown");
  const rival = rivalIn(lifts);
  const name = rival === "baseline" ? "the baseline" : "random";
  const words = { better: `Ahead of ${name}`, worse: `Behind ${name}`, unknown: "No clear difference yet" };
  return h("strong", { class: tone(lifts[rival]) }, lifts[rival].measurable ? words[tone(lifts[rival])] : "Too early to tell");
}

export function liftSummary(lifts, isLive, what) {
  const lift = lifts?.[rivalIn(lifts)];
  return [liftBadge(lifts, isLive), lift && hint(lift.measurable
    ? `${signed(lift.value)} ${what} per outcome, compared with ${RIVALS[rivalIn(lifts)]}. Very likely ${range(lift, signed)}.`
    : lift.verdict)];
}

export function liftDetails(lifts, what) {
  if (!lifts) return hint("This metric has no lift yet.");
  return [
    Object.entries(RIVALS).map(([rival, name]) => h("div", { id: `lift-${rival}` },
      h("h3", {}, `Lift over ${name}`),
      h("strong", { class: tone(lifts[rival]) }, orDash(lifts[rival].value, signed)),
      hint(lifts[rival].verdict))),
    hint(`Lift is the extra ${what} for each outcome since the bandit began, whatever the time span.`),
  ];
}
