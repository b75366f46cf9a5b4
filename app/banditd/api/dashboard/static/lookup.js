// The pages that look up one decision or one unit. They hold a person's data, so they take the admin key.

import { address, linkTo } from "./address.js";
import { call, idText } from "./api.js";
import { fill, h, hint, id, joined, onClick } from "./dom.js";
import { amount, count, counted, moment, orDash, percent } from "./format.js";

const MOST_ROWS = 100;
const STATES = { pending: "Waiting to be seen", seen: "Seen", voided: "Voided", expired: "Expired unseen" };

const armList = (arms) => [joined(arms.slice(0, MOST_ROWS).map((arm) => id(idText(arm)))), arms.length > MOST_ROWS && ` and ${count(arms.length - MOST_ROWS)} more`];
const decisionLink = (decision, bandit) => h("a", { href: linkTo("/decision", { id: decision, bandit }) }, id(decision));
const banditLink = (name) => h("a", { href: linkTo(name) }, id(name));
const facts = (pairs) => h("dl", { class: "facts" }, pairs.filter(Boolean).map(([name, value]) => h("div", {}, h("dt", { class: "hint" }, name), h("dd", {}, value))));

function table(title, columns, rows) {
  return rows.length > 0 && [h("h3", { class: "heading" }, title),
    h("table", { class: "stacking records", "aria-label": title }, h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", {}, rows.slice(0, MOST_ROWS).map((cells) => h("tr", {}, cells.map((content, at) => h("td", { "data-label": columns[at] }, content)))))),
    rows.length > MOST_ROWS && hint(`The first ${MOST_ROWS} of ${count(rows.length)}. The API gives the rest.`)];
}

function decisionView(decision) {
  const { bandit, unit, slate, feedback, outcomes } = decision;
  const chances = new Map(Object.entries(decision.probabilities ?? {}));
  const result = (outcome) => (outcome ? [orDash(outcome.reward, amount), !outcome.is_final && " so far"] : "–");
  const metrics = (outcome) => joined(Object.entries(outcome?.metrics ?? {}).map(([metric, value]) => [id(metric), ` ${amount(value)}`]));
  return h("div", { class: "card stack" },
    facts([
      ["Bandit", banditLink(bandit)], ["Made", moment(decision.time)], ["State", STATES[decision.state]], ["Window closes", moment(decision.closes)],
      ["Chosen by", [`The ${decision.source}`, decision.forced && ", since the baseline was off the offer", decision.repeat && ", as a sticky repeat"]],
      ["Rollout then", percent(decision.rollout)], ["Model version", count(decision.model_version)],
      unit != null && ["Unit", h("a", { href: linkTo("/unit", { id: idText(unit) }) }, id(idText(unit)))],
    ]),
    table("Shown", ["Slot", "Arm", "Propensity", "Reward", "Metrics"], slate.map(({ arm, propensity }, slot) => {
      const outcome = outcomes.find((each) => each.slot === slot);
      return [slot, id(idText(arm)), orDash(propensity, percent), result(outcome), metrics(outcome)];
    })),
    table("Feedback", ["Time", "Kind", "Slots", "Metric", "Value"], feedback.map(({ time, kind, slots, metric, value }) =>
      [moment(time), kind, slots?.join(", ") ?? "all", orDash(metric, id), orDash(value, amount)])) || hint("No feedback has come."),
    h("h3", { class: "heading" }, "Context"), h("pre", {}, JSON.stringify(decision.context, null, 2)),
    table("On offer", ["Arm", "Chance of the first slot"], decision.arms.map(idText)
      .sort((one, other) => chances.get(other) - chances.get(one) || 0).map((arm) => [id(arm), orDash(chances.get(arm), percent)])));
}

function unitView({ unit, bandits }) {
  if (!Object.keys(bandits).length) return h("p", { class: "card" }, "Nothing is held about ", id(unit), " in the bandits that this key may use.");
  return Object.entries(bandits).map(([name, held]) => h("div", { class: "card stack" }, h("h2", {}, banditLink(name)),
    facts([
      held.liked.length > 0 && ["Liked, newest first", armList(held.liked)],
      Object.keys(held.seen).length > 0 && ["Seen", armList(Object.entries(held.seen).map(([arm, times]) => `${arm} × ${times}`))],
      held.merged > 0 && ["Merged into it", counted(held.merged, "unit")], held.reward_ids > 0 && ["Reward ids kept", count(held.reward_ids)],
    ]),
    table("Sticky arms", ["Arms", "Chosen by", "Since", "Until"], held.assignments.map(({ arms, source, time, ends }) => [armList(arms), `The ${source}`, moment(time), moment(ends)])),
    table("Open decisions", ["Decision", "Arms", "State", "Closes", "Metrics so far"], held.showings.map(({ decision_id, arms, state, closes, metrics }) =>
      [decisionLink(decision_id, name), armList(arms), STATES[state], moment(closes), joined(metrics.map(id))])),
    table("In the log", ["Decision", "Time", "Shown", "Context"], held.entries.map(({ decision_id, time, arms, context }) =>
      [decision_id === null ? "Imported" : decisionLink(decision_id, name), moment(time), armList(arms), h("code", {}, JSON.stringify(context))])),
    held.more_entries && hint("The log holds older entries too.")));
}

// It asks once for each look-up, since one may search the whole log.
const lookupPage = ({ title, route, fields, view }) => (main, { signal }) => {
  const inputs = Object.keys(fields).map((name) => h("input", { name, required: name === "id", spellcheck: "false", autocapitalize: "none" }));
  const form = h("form", { class: "card row lookup" }, inputs.map((input) => h("label", {}, fields[input.name], input)), h("button", {}, "Look up"));
  const result = h("div", { id: "result", class: "stack", "aria-live": "polite" });
  let latest;
  document.title = `${title} · banditd`;
  main.append(h("h1", {}, title), form, result);

  async function follow() {
    const { choices } = address();
    for (const input of inputs) input.value = choices[input.name] ?? "";
    latest?.abort();
    latest = new AbortController();
    const mine = AbortSignal.any([signal, latest.signal]);
    if (!choices.id) return fill(result, hint("This takes the admin key."));
    fill(result, hint("Looking…"));
    try {
      if (/^\.\.?$/.test(choices.id)) throw new Error("A browser cannot ask for an id that is only dots. Use the API.");
      const query = "bandit" in fields ? { bandit: choices.bandit?.trim() } : {};
      fill(result, view(await call(`${route}/${encodeURIComponent(choices.id)}`, { query, signal: mine })));
    } catch (error) {
      if (mine.aborted) return;
      fill(result, h("p", { class: "notice" }, error.message),
        error.status === 403 && h("p", {}, h("button", { class: "quiet", "data-admin": true }, "Enter the admin key")));
    }
  }

  onClick(result, "data-admin", () => dispatchEvent(new Event("key-wanted")));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const link = linkTo(address().name, Object.fromEntries(new FormData(form)));
    if (link === location.hash) follow();
    else location.hash = link;
  });
  follow();
  return follow;
};

export const LOOKUPS = new Map([
  ["/decision", lookupPage({ title: "Look up a decision", route: "decisions", fields: { id: "Decision id", bandit: "Bandit, if the id is your own" }, view: decisionView })],
  ["/unit", lookupPage({ title: "Look up a unit", route: "units", fields: { id: "Unit, such as a user's id" }, view: unitView })],
]);
