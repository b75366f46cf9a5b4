// What keeps a rollout safe: a stop, the guardrails, the ramp, and the record of each step.

import { h, hint, id } from "./dom.js";
import { amount, clock, counted, duration, percent, range, signed } from "./format.js";

const STATES = { safe: ["better", "✓ Safe"], unknown: ["unknown", "Not yet known"], breached: ["worse", "⚠ Breached"] };
const MOST_EVENTS = 20;

export const stopNotice = ({ stopped }) => stopped && h("div", { class: "card stop row spread", role: "alert" },
  h("div", {}, h("h2", { class: "worse" }, `Stopped at ${clock(stopped.time)}`), h("p", {}, stopped.reason),
    hint("Every request gets its baseline until you resume.")),
  h("button", { "data-resume": true }, "Resume"));

const measured = (lift) => (lift?.value == null ? "not measured" : [signed(lift.value), lift.low != null && lift.high != null && ` (${range(lift, signed)})`]);

function guardrailTable({ guardrails, guardrail_states }) {
  const states = new Map(Object.entries(guardrail_states)), columns = ["Limit", "Lift over the baseline", "State"];
  const row = ([metric, { max_rise, max_fall, stop }]) => {
    const [tone, state] = STATES[states.get(metric)?.state] ?? STATES.unknown;
    const limits = [max_rise != null && `rise by ${amount(max_rise)}`, max_fall != null && `fall by ${amount(max_fall)}`].filter(Boolean);
    return h("tr", {}, h("th", { scope: "row" }, id(metric), hint(states.get(metric)?.verdict)),
      [[`May ${limits.join(", or ")}`, hint(stop ? "A breach stops the rollout" : "A breach only warns")], measured(states.get(metric)), h("strong", { class: tone }, state)].map((content, at) => h("td", { "data-label": columns[at] }, content)));
  };
  return Object.keys(guardrails).length > 0 && [
    h("table", { id: "guardrails", class: "stacking" },
      h("thead", {}, h("tr", {}, ["Guardrail", ...columns].map((name) => h("th", { scope: "col" }, name)))), h("tbody", {}, Object.entries(guardrails).map(row))),
    hint("A guardrail is safe once its whole range is within the limit, for decisions whose windows have closed, and breached once all of it is beyond. Its lift is of recent traffic, so it may differ from that under “All metrics”."),
  ];
}

function rampSteps({ ramp, ramping, rollout, stopped, guardrails }) {
  if (!ramp) return null;
  const next = ramp.steps.find((step) => step > rollout);
  const waits = `after at least ${duration(ramp.min_seconds)} at this one${Object.keys(guardrails).length ? ", once every guardrail is safe" : ""}`;
  return h("div", { id: "ramp", class: "stack" }, h("h3", {}, "Ramp"),
    h("ol", { class: "steps" }, ramp.steps.map((step) =>
      h("li", { class: step <= rollout && "reached", "aria-current": step === rollout && "step" }, percent(step)))),
    hint(next === undefined ? "It has no step left." : !ramping ? "It has ended, since the rollout was changed by hand."
      : stopped ? "It waits until you resume." : `The step to ${percent(next)} comes ${waits}.`));
}

function record({ rollout_events: events }) {
  const title = ({ kind, rollout }) => ({ step: `Stepped to ${percent(rollout)}`, stop: "Stopped", resume: `Resumed at ${percent(rollout)}` })[kind] ?? kind;
  return events.length > 0 && h("div", { class: "stack" }, h("h3", {}, "Steps and stops"),
    h("ul", { id: "rollout-events", class: "stack" }, events.toReversed().slice(0, MOST_EVENTS).map((event) => h("li", {},
      h("p", {}, h("b", { class: event.kind === "stop" && "worse" }, title(event)), ` · ${clock(event.time)} · `, event.reason),
      Object.entries(event.evidence).map(([metric, lift]) => hint(id(metric), ": ", measured(lift), `, from ${counted(lift.outcomes, "outcome")}`))))),
    events.length > MOST_EVENTS && hint(`These are the latest ${MOST_EVENTS}. The API has ${events.length}, in rollout_events.`));
}

export function safeguards(bandit) {
  const parts = [guardrailTable(bandit), rampSteps(bandit), record(bandit)].filter(Boolean);
  return parts.length > 0 && [h("h2", { class: "heading" }, "Is the rollout safe?"), h("div", { class: "card stack" }, parts)];
}
