// Is it winning? The lift of the objective and of each metric, in words and colours that follow its direction.

import { linkWith } from "./address.js";
import { h, hint, id } from "./dom.js";
import { brief, orDash, range, signed } from "./format.js";
import { isNotable } from "./standing.js";

const RIVALS = { baseline: "your baseline", uniform: "choosing at random" };
const SHORT_NAMES = { baseline: "the baseline", uniform: "random" };
const WIDE_GAP = 1 / 3;
const rivalIn = (lifts) => (lifts.baseline.measurable ? "baseline" : "uniform");
const isObjective = (metric) => !metric || metric === "objective";
const provenSign = ({ measurable, low, high }) => (!measurable ? 0 : low > 0 ? 1 : high < 0 ? -1 : 0);
const levelOf = ({ value, other_level }) => Math.max(Math.abs(other_level ?? 0), Math.abs((other_level ?? 0) + value));
// Its range dwarfs the levels themselves, so only a wide gap is worth a word.
const isVague = (lift) => lift.high - lift.low > 2 * levelOf(lift);

// Every lift of the bandit, the objective's first. `good` is 1 where more is better, -1 where less is, and else 0.
function measuresOf({ lift, lift_by_metric, lift_in_worth, directions }) {
  const known = new Map(Object.entries(directions));
  return [
    { metric: "objective", lifts: lift, good: 1 },
    ...Object.entries(lift_by_metric).map(([metric, lifts]) => ({ metric, lifts, good: { up: 1, down: -1 }[known.get(metric)] ?? 0 })),
    ...(lift_in_worth ? [{ metric: "worth", lifts: lift_in_worth, good: 1 }] : []),
  ];
}

// Undefined for a metric that has no lift.
export const measureOf = (bandit, metric) => measuresOf(bandit).find((each) => each.metric === (metric || "objective"));

const tone = (lift, good) => (!provenSign(lift) ? "unknown" : !good ? "neutral" : provenSign(lift) === good ? "better" : "worse");

function verdict({ lifts, good }, rival) {
  const lift = lifts[rival];
  if (!lift.measurable) return "Too early to tell";
  const sign = provenSign(lift) || Math.sign(lift.value);
  const side = good > 0 ? (sign > 0 ? "Ahead of" : "Behind") : `${sign > 0 ? "Higher" : "Lower"} than`;
  const claim = `${side} ${SHORT_NAMES[rival]}`;
  if (provenSign(lift)) return claim + (good < 0 ? `, which is ${sign > 0 ? "worse" : "better"}` : "");
  if (isVague(lift) && Math.abs(lift.value) <= WIDE_GAP * levelOf(lift)) return "Too early to tell";
  const other = lift.other_level ?? 0;
  return isNotable(other + lift.value, other) ? `${claim} so far, not yet proven` : "No clear difference yet";
}

export function liftBadge(measure, isLive, rival = measure && rivalIn(measure.lifts)) {
  if (!isLive || !measure) return h("strong", { class: "unknown" }, "Unknown");
  return h("strong", { class: tone(measure.lifts[rival], measure.good) }, verdict(measure, rival));
}

const levels = ({ policy_level, other_level }, format) => policy_level != null && other_level != null && `${format(policy_level)} against ${format(other_level)}`;

// An objective that is just one metric needs no line beside that metric's own, which then comes first.
function distinctMeasures(bandit) {
  const [[metric, weight], ...others] = Object.entries(bandit.objective);
  const all = measuresOf(bandit), same = !others.length && weight === 1 && all.find((each) => each.metric === metric);
  return same ? [same, ...all.slice(1).filter((each) => each !== same)] : all;
}

// A lead in one metric must not hide that another is proven to have moved, unless for the better.
export function sideEffects(bandit, shown) {
  const measures = distinctMeasures(bandit);
  return measures.filter(({ metric }) => metric !== (isObjective(shown) ? measures[0].metric : shown)).map(({ metric, lifts, good }) => {
    const lift = lifts[rivalIn(lifts)], kind = tone(lift, good), both = levels(lift, brief);
    return ["worse", "neutral"].includes(kind) && h("p", { class: kind }, kind === "worse" && "⚠ ", id(metric),
      ` is ${lift.low > 0 ? "higher" : "lower"} than with ${RIVALS[rivalIn(lifts)]}`, both && `: ${both}`, ".");
  });
}

export function liftSummary(bandit, metric, isLive, what, format) {
  const measure = measureOf(bandit, metric);
  if (!measure) return liftBadge(measure, isLive);
  const rival = rivalIn(measure.lifts), lift = measure.lifts[rival], both = levels(lift, format);
  return [
    liftBadge(measure, isLive),
    hint(lift.measurable ? [
      both && `${both}. That is `, `${signed(lift.value)} ${what} per outcome, compared with ${RIVALS[rival]}. Very likely ${range(lift, signed)}`,
      provenSign(lift) ? "." : ", which still includes 0.",
      !provenSign(lift) && rival === "uniform" && isVague(lift) && " The range stays wide while any arm is seldom shown. A baseline gives proof sooner.",
    ] : lift.verdict),
    sideEffects(bandit, metric),
  ];
}

export function liftDetails(measure, what) {
  if (!measure) return hint("This metric has no lift yet.");
  // The server's sentences speak of earning, which suits the objective alone.
  const sentence = (lift, rival) => (isObjective(measure.metric) || !lift.measurable ? lift.verdict : `${verdict(measure, rival)}. Very likely ${range(lift, signed)}.`);
  return [
    Object.entries(RIVALS).map(([rival, name]) => h("div", { id: `lift-${rival}` },
      h("h3", {}, `Lift over ${name}`),
      h("strong", { class: tone(measure.lifts[rival], measure.good) }, orDash(measure.lifts[rival].value, signed)),
      hint(sentence(measure.lifts[rival], rival)))),
    hint(`Lift is the extra ${what} for each outcome since the bandit began, whatever the time span.`),
  ];
}

export function metricTable(bandit, isLive) {
  const measures = distinctMeasures(bandit), rival = rivalIn(bandit.lift);
  const columns = ["Policy", rival === "baseline" ? "Baseline" : "At random", "Difference", "Verdict"];
  const cells = (measure, lift) => [
    orDash(lift.policy_level, brief), orDash(lift.other_level, brief),
    lift.measurable ? [signed(lift.value), hint(range(lift, signed))] : "–", liftBadge(measure, isLive, rival),
  ];
  return measures.length > 1 && h("div", { class: "card stack" }, h("h3", {}, "All metrics"),
    h("table", { id: "metrics", class: "stacking" },
      h("thead", {}, h("tr", {}, ["Metric", ...columns].map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", {}, measures.map((measure) => h("tr", {},
        h("th", { scope: "row" }, h("a", { href: linkWith({ metric: isObjective(measure.metric) ? "" : measure.metric }), "data-key": measure.metric }, id(measure.metric)),
          hint(["Lower is better", "No direction is set", "Higher is better"][measure.good + 1])),
        cells(measure, measure.lifts[rival]).map((content, at) => h("td", { "data-label": columns[at] }, content)))))),
    hint("Means for each outcome, since the bandit began. A guardrail, or a weight in the objective, says which way is better."));
}
