// What has it learned? The winners, the segments and the features that matter.

import { linkWith } from "./address.js";
import { bar, intervalBars } from "./bars.js";
import { h, hint, id, joined } from "./dom.js";
import { belief, brief, count, counted, range } from "./format.js";
import { figureOf, isShortlisted, ranked, standingIn, testsIn } from "./standing.js";

const ARMS_IN_SEGMENT = 5, SUMMARY_LINES = 4, MOST_FEATURES = 8, MOST_TESTS = 6;
const CLEAR_LEAD = 1.25;
const UNSPLIT = "A catalogue's shortlists differ from one request to the next, so they are not split into segments.";

// The feature to open on. It gives way only to a clearly stronger one, so the page does not flicker between two.
export function leadingFeature({ importance, features }, current) {
  const known = importance.filter(({ feature }) => features.some(({ name }) => name === feature));
  const held = known.find(({ feature }) => feature === current);
  if (held && known[0].value <= CLEAR_LEAD * Math.max(held.value, 0)) return current;
  return known[0]?.feature ?? features[0]?.name;
}

const named = (arm) => h("b", {}, id(arm));
const where = (by, segment) => ["Where ", id(by), " is ", h("b", {}, id(segment)), ", "];
const differ = (standings) => new Set(standings.map(({ arm }) => arm)).size > 1;
const bySegment = (report, bandit) => report.segments.map((each) => ({ segment: each.segment, ...standingIn(each, report, bandit) })).filter(({ kind }) => kind);

// Nothing wins or is ahead on a metric whose direction is unknown.
const wins = ({ direction, metric }) => ({ up: " wins", down: [" wins, with the lowest ", id(metric)] })[direction] ?? [" has the highest ", id(metric)];
const leads = ({ direction }) => (direction ? " is ahead so far" : " is highest so far");
const unproven = (kind, report) => `${kind === "likely" ? " is likely best" : leads(report)}, not yet proven`;

function words({ kind, arm, rival }, report) {
  if (kind === "proven") return [named(arm), wins(report), "."];
  if (kind !== "favoured") return [named(arm), unproven(kind, report), "."];
  return ["the policy favours ", named(arm), rival === undefined ? ", not yet proven." : [", though ", named(rival), leads(report), ". Neither is proven."]];
}

function toProve(bandit, { metric }) {
  if (bandit.history || isShortlisted(bandit)) return "It picks for each request, so judge it by its lift, and not by one winner.";
  if (bandit.stopped || bandit.rollout === 0) return "The policy gets no traffic now, so no more proof is coming.";
  if (bandit.goal === "decide" || metric !== "objective") return "Proof needs more outcomes.";
  return "The policy seldom shows arms that look worse, so proof is slow. To prove one arm best overall, set goal to “decide”, at some cost in reward.";
}

export function learnedSummary(report, bandit) {
  if (!report.outcomes) return [h("strong", { class: "unknown" }, "Nothing yet"), hint("There is no outcome in this time span.")];
  const [overall, standings, tests] = [standingIn(report, report, bandit), bySegment(report, bandit), testsIn(report)];
  const [proven, favoured] = ["proven", "favoured"].map((wanted) => standings.filter(({ kind }) => kind === wanted));
  const lines = (some) => some.slice(0, SUMMARY_LINES).map((each) => h("p", {}, where(report.by, each.segment), words(each, report)));
  const advice = toProve(bandit, report);
  const dependent = (title) => [h("strong", {}, title, " depends on ", id(report.by)), lines(standings), proven.length < standings.length && hint(advice)];
  const isProven = overall?.kind === "proven";
  if (differ(isProven ? [overall, ...proven] : proven)) return dependent(report.direction ? "The best arm" : "The highest arm");
  if (isProven) {
    return [h("strong", {}, id(overall.arm), report.direction ? " wins overall" : wins(report)),
      hint({ up: "It has beaten every arm that was on offer with it.", down: ["Its ", id(report.metric), " is proven lower than that of every arm on offer with it."] }[report.direction]
        ?? "That is proven. Whether it is good is unknown: a guardrail, or a weight in the objective, would say."),
      lines(favoured.filter(({ arm }) => arm !== overall.arm))];
  }
  if (tests.length > 1) {
    const won = tests.filter(({ best_arm }) => best_arm !== null).length;
    return [h("strong", {}, `${report.direction ? "A winner" : "A highest arm"} in ${count(won)} of ${counted(tests.length, "test")}`),
      hint("A test is a set of arms that were on offer together.")];
  }
  if (report.metric === "objective" && bandit.experiment?.state === "too_close") {
    return [h("strong", {}, "Too close to matter"), hint(bandit.experiment.verdict)];
  }
  if (differ([...proven, ...favoured])) return dependent("The favoured arm");
  // Among the segments of a feature that is noise, some beliefs are strong by luck.
  const firm = standings.filter(({ kind }) => kind !== "ahead");
  const isImportant = report.importance.some(({ feature, value }) => feature === report.by && value > 0);
  // It is no noise either if the policy favours an arm in a segment, and none overall.
  const isSteering = favoured.length > 0 && overall?.kind !== "favoured";
  if (differ(firm) && (isImportant || isSteering)) return dependent("The leading arm");
  if (overall?.kind === "favoured") {
    return [h("strong", {}, "The policy favours ", id(overall.arm)),
      hint("It is not proven best", overall.rival !== undefined && [", and ", named(overall.rival), leads(report)], `. ${advice}`), lines(proven)];
  }
  if (overall) return [h("strong", {}, id(overall.arm), unproven(overall.kind, report)), hint(`Chance could still explain the gap. ${advice}`), lines(firm)];
  if (isShortlisted(bandit)) return [h("strong", {}, "It ranks a catalogue"), hint(advice)];
  return [h("strong", { class: "unknown" }, report.direction ? "No overall winner yet" : "No arm is proven highest"), lines(standings), hint(advice)];
}

export function tests(report) {
  const all = testsIn(report);
  const [none, beats] = report.direction ? ["No winner yet between ", " beats "] : ["No proven difference between ", " is higher than "];
  return all.length > 1 && h("div", { class: "card stack" }, h("h3", {}, "Separate tests"),
    hint("Arms that were never on offer together are not ranked against each other. To see any other test, find one of its arms below."),
    all.slice(0, MOST_TESTS).map(({ arms, best_arm, outcomes }) => h("p", {},
      best_arm === null ? [none, id(arms[0]), " and "] : [named(best_arm), beats],
      h("a", { href: linkWith({ arm: arms[0] }) }, counted(arms.length - 1, "other arm")), `, over ${counted(outcomes, "outcome")}.`)));
}

function whyUnsplit(report, bandit) {
  if (!report.outcomes) return "No outcome yet.";
  if (isShortlisted(bandit)) return UNSPLIT;
  if (Object.keys(report.example_context).length) return "No feature of the context has had two common values yet.";
  return bandit.history ? "It recommends from each unit's history, which is not split into segments."
    : "There is no feature to split by. Segments need a context with categories or numbers that recur.";
}

export function segments(report, bandit, format, what) {
  if (!report.segments.length) return hint(whyUnsplit(report, bandit));
  const canRank = testsIn(report).length <= 1;
  const parts = report.segments.map((each) => {
    const standing = standingIn(each, report, bandit);
    const isNamed = ({ arm }) => arm === standing?.arm || arm === standing?.rival;
    const order = [...(canRank ? ranked(each.arms, report.direction) : each.arms.filter(figureOf)), ...each.arms.filter((arm) => !figureOf(arm))];
    const room = ARMS_IN_SEGMENT - order.filter(isNamed).length, others = order.filter((arm) => !isNamed(arm)).slice(0, room);
    return { each, standing, arms: order.filter((arm) => isNamed(arm) || others.includes(arm)) };
  });
  const draw = intervalBars(parts.flatMap(({ arms }) => arms.map(figureOf)).filter(Boolean));
  const row = (arm, isBest) => (figureOf(arm)
    ? h("div", { class: "barred", title: `95% range: ${range(figureOf(arm), format)}` }, id(arm.arm), draw(figureOf(arm), isBest), h("span", {}, format(figureOf(arm).value)))
    : h("div", { class: "barred" }, id(arm.arm), h("span", { class: "unknown wide" }, "too little data")));
  return [h("div", { class: "segments" }, parts.map(({ each, standing, arms }) => {
    const chance = standing && standing.kind !== "proven" && report.direction ? arms.find(({ arm }) => arm === standing.arm)?.chance_best : null;
    return h("div", { class: "segment" },
      h("p", { class: "sentence" }, where(report.by, each.segment), standing ? words(standing, report) : `no arm is proven ${report.direction ? "best" : "highest"} yet.`),
      arms.map((arm) => row(arm, Boolean(report.direction) && arm.arm === each.best_arm)),
      chance != null && hint("Chance that ", id(standing.arm), ` is best: ${belief(chance)}. This is a belief, not proof.`),
      hint(counted(each.outcomes, "outcome"), each.arms.length > arms.length && `, ${arms.length} of ${counted(each.arms.length, "arm")}`));
  })), hint(`A dot is an arm's ${what} per outcome, if it were always shown there. Its band is the 95% range. A lead is unproven while chance could explain it.`)];
}

export function importance(report, bandit, what) {
  const proven = report.importance.filter(({ value }) => value > 0), rest = report.importance.filter(({ value }) => !(value > 0));
  if (!report.importance.length && isShortlisted(bandit)) return hint("This is not measured for a catalogue. “Try a context” shows what moves its answer.");
  if (!proven.length) {
    const winnersDiffer = differ(bySegment(report, bandit).filter(({ kind }) => kind === "proven"));
    return hint(winnersDiffer ? [id(report.by), " changes it, but there is too little data to say how much that gains."] : "No feature has been proven to matter yet.");
  }
  // Against the metric's own level, so that a slight gain has a slight bar even where it is the largest.
  const level = Math.abs(report.arms.reduce((sum, { mean, shown }) => sum + mean * shown, 0) / report.arms.reduce((sum, { shown }) => sum + shown, 0)) || 0;
  const link = (feature) => (report.features.some(({ name }) => name === feature) ? h("a", { href: linkWith({ by: feature }), "data-key": feature }, id(feature)) : id(feature));
  return [
    proven.slice(0, MOST_FEATURES).map(({ feature, value }) =>
      h("div", { class: "barred" }, link(feature), bar(value / Math.max(level, proven[0].value)), h("span", {}, brief(value)))),
    rest.length > 0 && hint("Not proven to matter: ", joined(rest.slice(0, MOST_FEATURES).map(({ feature }) => link(feature))), rest.length > MOST_FEATURES && " and others", "."),
    hint(`How much ${what} per outcome changes when each segment gets its own ${report.direction ? "best" : "highest"} arm. A full bar is the mean ${what}, or more.`),
  ];
}
