// "Try a context": what the policy would do, and why.

import { call } from "./api.js";
import { bar } from "./bars.js";
import { fill, h, hint, id, joined } from "./dom.js";
import { brief, orDash, percent, signed } from "./format.js";

const MOST_ARMS = 20;

// The text is sent as typed, since JavaScript would round a long integer id.
function jsonIn(field, what) {
  const text = field.value.trim() || "null";
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`${what} is not JSON: ${error.message}`);
  }
  return text;
}

// Ids between commas, or a JSON list for ids that hold one.
function idsIn(field) {
  if (field.value.trim().startsWith("[")) return jsonIn(field, "The list of similar arms");
  const ids = field.value.split(",").map((each) => each.trim()).filter(Boolean);
  return JSON.stringify(ids.length ? ids : null);
}

function reason(liked, isPersonal) {
  return liked?.length > 0 && h("p", { class: "hint because" }, isPersonal ? "because they liked " : "because it goes with ",
    joined(liked.map(id)));
}

function explained({ probabilities, scores, influences, because }, isPersonal) {
  const reasons = new Map(Object.entries(because ?? {}));
  // Most arms of a catalogue have the same least chance.
  const likeliest = Object.entries(probabilities)
    .sort(([one, chance], [other, rival]) => rival - chance || scores[other] - scores[one]).slice(0, MOST_ARMS);
  return [
    h("table", {}, h("thead", {}, h("tr", {}, ["Arm", "Chance of being shown", "Score"].map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", {}, likeliest.map(([arm, chance]) =>
        h("tr", {}, h("th", { scope: "row" }, id(arm), reason(reasons.get(arm), isPersonal)),
          h("td", {}, percent(chance)), h("td", {}, orDash(scores[arm], brief)))))),
    hint("The score is how the policy rates the arm here, usually its predicted reward."),
    influences.length > 0 && h("div", { id: "influences", class: "stack" }, h("h3", {}, "Why"),
      influences.map(({ feature, value }) =>
        h("div", { class: "barred" }, id(feature), bar(Math.abs(value / influences[0].value)), h("span", {}, signed(value)))),
      hint("What each feature adds to the leading arm's lead in predicted reward.")),
  ];
}

export function trial(path, signal) {
  const context = h("textarea", { id: "context", rows: 6, spellcheck: "false" });
  const arms = h("input", { id: "offered", spellcheck: "false" });
  const [unit, similar] = ["unit", "similar"].map((id) => h("input", { id, spellcheck: "false" }));
  const ofHistory = h("div", { class: "stack", hidden: true },
    h("label", { for: "unit" }, "Unit, such as a customer's id"), unit,
    h("label", { for: "similar" }, "Similar to these arms, with commas between"), similar);
  const [when, answer] = [h("span"), h("div", { id: "answer", class: "stack", "aria-live": "polite" })];
  const form = h("form", { class: "stack" }, ofHistory,
    h("label", { for: "context" }, "Context, as JSON"), context, h("label", { for: "offered" }, "Arms, as JSON, ", when), arms,
    h("div", { class: "row" }, h("button", {}, "Try"), hint("Nothing is logged or learned.")));
  const touched = new Set();
  let latest;

  form.addEventListener("input", (event) => touched.add(event.target));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    latest?.abort();
    latest = new AbortController();
    const mine = AbortSignal.any([signal, latest.signal]);
    fill(answer, hint("Asking…"));
    try {
      const who = ofHistory.hidden ? "" : unit.value.trim();
      const history = ofHistory.hidden ? "" : `, "unit": ${JSON.stringify(who || null)}, "similar_to": ${idsIn(similar)}`;
      const body = `{"context": ${jsonIn(context, "The context")}, "arms": ${jsonIn(arms, "The list of arms")}${history}}`;
      fill(answer, explained(await call(`${path}/preview`, { method: "POST", body, signal: mine }), who !== ""));
    } catch (error) {
      if (!mine.aborted) fill(answer, h("p", { class: "notice" }, error.message));
    }
  });

  function suggest(bandit, report) {
    ofHistory.hidden = !bandit.history;
    arms.required = !bandit.arm_count;
    fill(when, arms.required ? "since the bandit lists none" : "if not the bandit's own");
    if (!report) return;
    const offer = (field, text) => field.value || touched.has(field) || field === document.activeElement || (field.value = text);
    if (Object.keys(report.example_context).length) offer(context, JSON.stringify(report.example_context, null, 2));
    if (arms.required && report.groups.length) offer(arms, JSON.stringify(report.groups[0].arms.slice(0, MOST_ARMS)));
  }

  return { element: h("div", { class: "card halves" }, form, answer), suggest };
}
