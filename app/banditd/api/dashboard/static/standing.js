// Where arms stand against each other. Sentences and figures both come from here, so that they agree.

import { idText } from "./api.js";
import { isOffOffer } from "./budget.js";

const NOTABLE_LEAD = 0.1; // Of the larger figure.
const FAVOURED_SHARE = 2 / 3, FEWEST_TO_FAVOUR = 100, STRONG_BELIEF = 0.9;
const LARGE_CATALOGUE = 1000, HISTORY_SHORTLIST = 40;

export const figureOf = (arm) => (arm.too_little_data ? null : arm.if_always_shown);
export const testsIn = ({ groups }) => groups.filter(({ arms }) => arms.length > 1);
export const isNotable = (one, other) => Math.abs(one - other) > NOTABLE_LEAD * Math.max(Math.abs(one), Math.abs(other), 1e-9);
export const isShortlisted = ({ arm_count, shortlist, history }) => arm_count > (shortlist ?? (history ? HISTORY_SHORTLIST : LARGE_CATALOGUE));

// The arms that have a figure, the best first. Where the direction is unknown, the highest.
export const ranked = (arms, direction) =>
  arms.filter(figureOf).sort((one, other) => (direction === "down" ? -1 : 1) * (figureOf(other).value - figureOf(one).value));

const total = ({ activity }, field) => activity.reward_over_time.reduce((sum, point) => sum + point[field], 0);

// The arm that got most of the policy's own traffic, even if every outcome of the baseline's went to it too.
function mostShown({ arms, outcomes }, bandit) {
  const heldOut = total(bandit, "baseline_outcomes") / total(bandit, "outcomes") || 0;
  const most = arms.reduce((most, arm) => (arm.shown > most.shown ? arm : most), { shown: 0 });
  const isMost = most.shown / outcomes - heldOut > FAVOURED_SHARE * (1 - heldOut);
  return isMost && outcomes * (1 - heldOut) >= FEWEST_TO_FAVOUR ? most.arm : undefined;
}

// A listed arm's share leaves the baseline's traffic out, so it outlasts a stop.
function mostChosen({ arms, listed }, bandit) {
  const chosen = listed.arms.filter((each) => each.share > FAVOURED_SHARE && !isOffOffer(each)).map((each) => idText(each.id));
  const isClear = chosen.length === 1 && total(bandit, "policy_outcomes") >= FEWEST_TO_FAVOUR;
  return isClear ? arms.find(({ arm }) => arm === chosen[0])?.arm : undefined;
}

// Of a segment, or of the whole report: null if no arm stands out, or else the `arm` and its `kind` of standing, which
// is "proven", "favoured", "likely" or "ahead". `rival` is an arm whose figure is better than a favoured one's.
export function standingIn(scope, report, bandit) {
  const tests = testsIn(report);
  const best = scope.best_arm ?? (scope === report && tests.length === 1 ? tests[0].best_arm : null);
  if (best !== null) return { kind: "proven", arm: best };
  if (tests.length !== 1) return null;
  const order = ranked(scope.arms, report.direction);
  const favoured = report.metric === "objective" && bandit.goal === "earn"
    ? (scope === report ? mostChosen(report, bandit) : undefined) ?? mostShown(scope, bandit) : undefined;
  if (favoured !== undefined) {
    const own = order.find(({ arm }) => arm === favoured);
    const isBehind = own && figureOf(order[0]).value - figureOf(own).value > 1e-9;
    return { kind: "favoured", arm: favoured, rival: isBehind ? order[0].arm : undefined };
  }
  // During a stop the other arms lose their figures, though what is known of them stands.
  const isKnown = (arm) => (figureOf(arm) ? arm === order[0] : arm.shown >= FEWEST_TO_FAVOUR);
  const likely = report.direction && scope.arms.find((arm) => arm.chance_best >= STRONG_BELIEF && isKnown(arm));
  if (likely) return { kind: "likely", arm: likely.arm };
  // The best of the figures is no lead where the belief lies with an arm that has none.
  if (!order.length || scope.arms.some((arm) => !figureOf(arm) && arm.chance_best > order[0].chance_best)) return null;
  return order.length > 1 && isNotable(figureOf(order[0]).value, figureOf(order[1]).value) ? { kind: "ahead", arm: order[0].arm } : null;
}
