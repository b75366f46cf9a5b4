// What has it learned? The winners, the segments and the features that matter.

import { linkWith } from "./address.js";
import { bar, intervalBars } from "./bars.js";
import { h, hint, id } from "./dom.js";
import { brief, count, counted, range } from "./format.js";

const ARMS_IN_SEGMENT = 5, SUMMARY_LINES = 4, MOST_FEATURES = 8, MOST_TESTS = 6;
const CLEAR_LEAD = 1.25;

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

export function learnedSummary(report) {
  if (!report.outcomes) return [h("strong", { class: "unknown" }, "Nothing yet"), hint("There is no outcome in this time span.")];
  const decided = report.segments.filter(({ best_arm }) => best_arm !== null);
  const lines = decided.slice(0, SUMMARY_LINES).map((each) => h("p", {}, where(report.by, each.segment), winner(each.best_arm), " wins."));
  const tests = testsIn(report);
  if (new Set(decided.map(({ best_arm }) => best_arm)).size > 1) return [h("strong", {}, "The best arm depends on ", id(report.by)), lines];
  const best = report.best_arm ?? (tests.length === 1 ? tests[0].best_arm : null);
  if (best !== null) return [h("strong", {}, id(best), " wins overall"), hint("It has beaten every arm that was on offer with it.")];
  if (tests.length > 1) {
    const won = tests.filter(({ best_arm }) => best_arm !== null).length;
    return [h("strong", {}, `A winner in ${count(won)} of ${counted(tests.length, "test")}`), hint("A test is a set of arms that were on offer together.")];
  }
  return [h("strong", { class: "unknown" }, "No overall winner yet"), lines.length ? lines : hint("The arms are too close to tell apart so far.")];
}

export function tests(report) {
  const all = testsIn(report);
  return all.length > 1 && h("div", { class: "card stack" }, h("h3", {}, "Separate tests"),
    hint("Arms that were never on offer together are not ranked against each other. To see any other test, find one of its arms below."),
    all.slice(0, MOST_TESTS).map(({ arms, best_arm, outcomes }) => h("p", {},
      best_arm === null ? ["No winner yet between ", id(arms[0]), " and "] : [winner(best_arm), " beats "],
      h("a", { href: linkWith({ arm: arms[0] }) }, counted(arms.length - 1, "other arm")), `, over ${counted(outcomes, "outcome")}.`)));
}

export function segments(report, format, what) {
  if (!report.segments.length) return hint(report.outcomes ? "There is no feature to split by. Send a context with each decision." : "No outcome yet.");
  const canRank = testsIn(report).length <= 1;
  const shownOf = ({ arms, best_arm }) => arms.filter((arm) => arm.if_always_shown)
    .sort((one, other) => (other.arm === best_arm) - (one.arm === best_arm) || (canRank ? other.if_always_shown.value - one.if_always_shown.value : 0))
    .slice(0, ARMS_IN_SEGMENT);
  const draw = intervalBars(report.segments.flatMap(shownOf).map((arm) => arm.if_always_shown));
  return [h("div", { class: "segments" }, report.segments.map((each) => {
    const arms = shownOf(each);
    const verdict = each.best_arm !== null ? [winner(each.best_arm), " wins."]
      : canRank && arms.length > 1 ? ["it is too close to call. ", id(arms[0].arm), " leads so far."] : "no arm has beaten all the others.";
    return h("div", { class: "segment" }, h("p", { class: "sentence" }, where(report.by, each.segment), verdict),
      arms.map(({ arm, if_always_shown: interval }) => h("div", { class: "barred", title: `95% range: ${range(interval, format)}` },
        id(arm), draw(interval, arm === each.best_arm), h("span", {}, format(interval.value)))),
      hint(counted(each.outcomes, "outcome"), each.arms.length > arms.length && `, ${arms.length} of ${counted(each.arms.length, "arm")}`));
  })), hint(`A dot is the ${what} that an arm would earn an outcome if it were always shown there. Its band is the 95% range.`)];
}

export function importance(report, what) {
  if (!report.importance.length) return hint("No feature has been seen to matter yet.");
  return [
    report.importance.slice(0, MOST_FEATURES).map(({ feature, value }) => h("div", { class: "barred" },
      report.features.some(({ name }) => name === feature) ? h("a", { href: linkWith({ by: feature }), "data-key": feature }, id(feature)) : id(feature),
      bar(value / report.importance[0].value), h("span", {}, brief(value)))),
    hint(`The ${what} that an outcome would lose if the feature were unknown. One that moves all arms alike counts for nothing.`),
  ];
}
