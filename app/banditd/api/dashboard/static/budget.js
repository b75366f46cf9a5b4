// What arms and campaigns have in common: a budget, dates, and a button that pauses them.

import { serverNow } from "./api.js";
import { bar } from "./bars.js";
import { h, hint, id } from "./dom.js";
import { amount, orDash } from "./format.js";

const PERIODS = { day: "today", month: "this month", total: "in all" };

export const budgetCell = ({ budget, spent }) => orDash(budget, ({ limit, of = "impressions", per = "total", pace }) => [
  `${amount(spent ?? 0)} of ${amount(limit)}`, bar(spent / limit),
  hint(id(of), `, ${PERIODS[per]}`, (pace || per === "day") && ", paced"),
]);

const reasonsOff = ({ enabled, starts, ends, budget, spent }) => [
  enabled === false && "Paused", Date.parse(starts) > serverNow() && "Not started", Date.parse(ends) <= serverNow() && "Ended",
  budget && spent >= budget.limit && "Budget spent",
].filter(Boolean);

export const isOffOffer = (owner) => reasonsOff(owner).length > 0;
export const statesOf = (owner) => (owner.resting && !isOffOffer(owner) ? ["Resting"] : reasonsOff(owner));

export const tag = (text) => h("span", { class: "tag" }, text);

export function pauseButton({ enabled }, key, label = key) {
  const action = enabled === false ? "Resume" : "Pause";
  return h("button", { class: "quiet", "data-pause": key, "data-key": key, "aria-label": `${action} ${label}` }, action);
}
