// What has it learned? The winners, the segments and the features that matter.

import { linkWith } from "./address.js";
import { bar, intervalBars } from "./bars.js";
import { h, hint, id } from "./dom.js";
import { brief, count, counted, percent, range } from "./format.js";

const ARMS_IN_SEGMENT = 5, SUMMARY_LINES = 4, MOST_FEATURES = 8, MOST_TESTS = 6;
const CLEAR_LEAD = 1.25;
const FAVOURED_SHARE = 2 / 3, FEWEST_TO_FAVOUR = 100, ENOUGH_EXPLORATION = 0.2;

// The feature to open on. It gives way only to a clearly stronger one, so the page does not flicker between two.
export function leadingFeature({ importance, features }, current) {
  const known = importance.filter(({ feature }) => features.some(({ name }) => name === feature));
  const held = known.find(({ feature }) => feature === current);
  if (held && known[0].value <= CLEAR_LEAD * Math.max(held.value, 0)) return current;
  return known[0]?.feature ?? features[0]?.name;
}

const testsIn = ({ groups }) => groups.filter(({ arms }) => arms.length > 1);
const winner = (arm) => h("b", {}, id(arm));
const where = (by, segment) => ["Where ", id(by), " is ", h("b", {}, id(segment)), ", "];

// The arm that got most of the policy's own traffic, even if every outcome of the baseline's went to it too.
function favouredIn({ arms, outcomes }, { rollout, activity }) {
  const total = (field) => activity.reward_over_time.reduce((sum, point) => sum + point[field], 0);
  const heldOut = Math.max(1 - rollout, total("baseline_outcomes") / total("outcomes") || 0);
  const share = arms[0]?.shown / outcomes;
  return outcomes >= FEWEST_TO_FAVOUR && share - heldOut > FAVOURED_SHARE * (1 - heldOut) ? { arm: arms[0].arm, share } : null;
}

const toProve = ({ min_exploration }) => (min_exploration < ENOUGH_EXPLORATION
  ? `The policy seldom shows arms that look worse, so proof is slow. To get it sooner, set min_exploration to ${ENOUGH_EXPLORATION}, at some cost in reward.`
  : "Proof needs more outcomes.");

// The arm that a segment's sentence names, and the rest of that sentence. Null if none stands out.
function verdictOn(segment, report, bandit) {
  if (segment.best_arm !== null) return { arm: segment.best_arm, isProven: true, words: [winner(segment.best_arm), " wins."] };
  const favoured = testsIn(report).length === 1 && favouredIn(segment, bandit);
  return favoured ? { arm: favoured.arm, words: ["the policy favours ", winner(favoured.arm), ", not yet proven."] } : null;
}

export function learnedSummary(report, bandit) {
  if (!report.outcomes) return [h("strong", { class: "unknown" }, "Nothing yet"), hint("There is no outcome in this time span.")];
  const verdicts = report.segments.map((each) => ({ ...each, ...verdictOn(each, report, bandit) })).filter(({ words }) => words);
  const proven = verdicts.filter(({ isProven }) => isProven);
  const differ = (some) => new Set(some.map(({ arm }) => arm)).size > 1;
  const lines = [
    verdicts.slice(0, SUMMARY_LINES).map(({ segment, words }) => h("p", {}, where(report.by, segment), words)),
    proven.length < verdicts.length && hint(toProve(bandit)),
  ];
  const tests = testsIn(report);
  if (differ(proven)) return [h("strong", {}, "The best arm depends on ", id(report.by)), lines];
  const best = report.best_arm ?? (tests.length === 1 ? tests[0].best_arm : null);
  if (best !== null) return [h("strong", {}, id(best), " wins overall"), hint("It has beaten every arm that was on offer with it.")];
  if (tests.length > 1) {
    const won = tests.filter(({ best_arm }) => best_arm !== null).length;
    return [h("strong", {}, `A winner in ${count(won)} of ${counted(tests.length, "test")}`), hint("A test is a set of arms that were on offer together.")];
  }
  if (differ(verdicts)) return [h("strong", {}, "The favoured arm depends on ", id(report.by)), lines];
  const favoured = tests.length === 1 && favouredIn(report, bandit);
  if (favoured) {
    return [h("strong", {}, "The policy favours ", id(favoured.arm)),
      hint(`It had ${percent(favoured.share)} of the outcomes, but is not proven best. ${toProve(bandit)}`)];
  }
  return [h("strong", { class: "unknown" }, "No overall winner yet"), verdicts.length ? lines : hint(`No arm has been shown to beat all the others. ${toProve(bandit)}`)];
}

export function tests(report) {
  const all = testsIn(report);
  return all.length > 1 && h("div", { class: "card stack" }, h("h3", {}, "Separate tests"),
    hint("Arms that were never on offer together are not ranked against each other. To see any other test, find one of its arms below."),
    all.slice(0, MOST_TESTS).map(({ arms, best_arm, outcomes }) => h("p", {},
      best_arm === null ? ["No winner yet between ", id(arms[0]), " and "] : [winner(best_arm), " beats "],
      h("a", { href: linkWith({ arm: arms[0] }) }, counted(arms.length - 1, "other arm")), `, over ${counted(outcomes, "outcome")}.`)));
}

export function segments(report, bandit, format, what) {
  if (!report.segments.length) return hint(report.outcomes ? "There is no feature to split by. Send a context with each decision." : "No outcome yet.");
  const canRank = testsIn(report).length <= 1;
  const shownOf = ({ arms, best_arm }) => arms.filter((arm) => arm.if_always_shown)
    .sort((one, other) => (other.arm === best_arm) - (one.arm === best_arm) || (canRank ? other.if_always_shown.value - one.if_always_shown.value : 0))
    .slice(0, ARMS_IN_SEGMENT);
  const draw = intervalBars(report.segments.flatMap(shownOf).map((arm) => arm.if_always_shown));
  return [h("div", { class: "segments" }, report.segments.map((each) => {
    const arms = shownOf(each);
    const verdict = verdictOn(each, report, bandit)?.words ?? "no arm has beaten all the others yet.";
    return h("div", { class: "segment" }, h("p", { class: "sentence" }, where(report.by, each.segment), verdict),
      arms.map(({ arm, if_always_shown: interval }) => h("div", { class: "barred", title: `95% range: ${range(interval, format)}` },
        id(arm), draw(interval, arm === each.best_arm), h("span", {}, format(interval.value)))),
      hint(counted(each.outcomes, "outcome"), each.arms.length > arms.length && `, ${arms.length} of ${counted(each.arms.length, "arm")}`));
  })), hint(`A dot is an arm's ${what} per outcome, if it were always shown there. Its band is the 95% range.`)];
}

export function importance(report, what) {
  if (!report.importance.some(({ value }) => value > 0)) return hint("No feature has been seen to matter yet.");
  return [
    report.importance.slice(0, MOST_FEATURES).map(({ feature, value }) => h("div", { class: "barred" },
      report.features.some(({ name }) => name === feature) ? h("a", { href: linkWith({ by: feature }), "data-key": feature }, id(feature)) : id(feature),
      bar(value / report.importance[0].value), h("span", {}, brief(value)))),
    hint(`The gain in ${what} per outcome from giving each segment its own best arm. A feature that moves all arms alike counts for nothing.`),
  ];
}
