// How far a bandit whose goal is `decide` has come.

import { bar } from "./bars.js";
import { h, hint, id, joined } from "./dom.js";
import { count, counted } from "./format.js";

const MOST_NAMED = 12;
const names = (arms) => [joined(arms.slice(0, MOST_NAMED).map(id)), arms.length > MOST_NAMED && ` and ${count(arms.length - MOST_NAMED)} more`, "."];

export function experimentCard({ goal, experiment }) {
  if (goal !== "decide") return null;
  const card = (...content) => h("div", { class: "card answer" }, h("h2", {}, "Has the experiment decided?"), content);
  if (!experiment) return card(h("strong", { class: "unknown" }, "Not started"), hint("It needs outcomes from decisions that offer the same arms."));
  const { state, arms, contenders, best_arm, outcomes, outcomes_needed, verdict } = experiment;
  const out = arms.filter((arm) => !contenders.includes(arm)), isRunning = state === "running";
  return card(
    h("strong", { class: state === "proven" && "better" }, { proven: [id(best_arm), " is proven best"], too_close: "Too close to matter" }[state] ?? "Still running"),
    h("p", {}, verdict),
    isRunning && outcomes_needed != null && bar(outcomes / (outcomes + outcomes_needed)),
    hint(counted(outcomes, "outcome"), " so far. ",
      state !== "proven" && contenders.length > 0 && ["Might be best: ", names(contenders), " "], out.length > 0 && ["Ruled out: ", names(out)]));
}
