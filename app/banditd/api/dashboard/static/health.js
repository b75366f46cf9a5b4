// Is it healthy?

import { h, hint } from "./dom.js";
import { brief, count, counted, duration, orDash, percent } from "./format.js";

export const isUsed = ({ stats }) => stats.decisions + stats.imported + stats.refused > 0;

// A loss is a problem even where it comes before its finding. A stop has a notice of its own.
export function problemsOf({ findings, lift, stopped }) {
  const isUnlisted = lift.baseline.high < 0 && !findings.some(({ code }) => code === "losing_to_baseline");
  return [...findings.filter(({ code }) => !stopped || code !== "guardrail_breached").map(({ message }) => message), ...(isUnlisted ? [lift.baseline.verdict] : [])];
}

export function healthBadge(bandit, isLive) {
  const problems = problemsOf(bandit).length;
  if (!isLive) return h("strong", { class: "unknown" }, "Unknown");
  if (bandit.stopped) return h("strong", { class: "worse" }, "⚠ Stopped");
  if (problems) return h("strong", { class: "worse" }, `⚠ ${counted(problems, "problem")}`);
  return isUsed(bandit) ? h("strong", { class: "better" }, "✓ Healthy") : h("strong", { class: "unknown" }, "No traffic yet");
}

export function healthSummary(bandit, isLive) {
  const { stats, retraining } = bandit;
  return [
    healthBadge(bandit, isLive),
    hint(`${counted(stats.decisions, "decision")} made, and ${counted(stats.learned, "outcome")} learned from.`),
    stats.refused > 0 && hint(`${counted(stats.refused, "request")} refused.`),
    stats.events > 0 && hint(`${counted(stats.events, "event")} in its history.`),
    stats.expired > 0 && hint(`${count(stats.expired)} expired without a reward.`),
    retraining && hint(`A new model is training: ${count(retraining.done)} of ${count(retraining.total)} outcomes.`),
  ];
}

export function figures({ stats, activity, feedback, history, history_pending }) {
  const window = duration(feedback.window_seconds);
  const silence = feedback.on_silence === "ignore" ? "so they taught nothing" : `when silence is ignored. Here it counts as ${feedback.on_silence}`;
  return [
    ["Decisions", count(stats.decisions), "Requests answered and logged."],
    ["Refused", count(stats.refused), "Requests that got an error, and no arm."],
    ["Feedback received", orDash(activity.rewarded_share, percent), "Decisions that got any reward, even 0. Not a success rate."],
    ["Learned", count(stats.learned), "Outcomes that the model has trained on."],
    ...(history ? [["Events", count(stats.events), `What units did elsewhere, such as past orders.${history_pending ? " The latest are still being added." : ""}`]] : []),
    ["Mean reward", orDash(stats.mean_reward, brief), "Over all learned outcomes."],
    ["Pending", count(stats.pending), `Waiting up to ${window} for a reward, or for the learner.`],
    ["Expired", count(stats.expired), `Got no reward in time, ${silence}.`],
    ["Learner lag", duration(activity.learner_lag_seconds), "The age of the oldest log entry not yet read."],
    ["Model age", orDash(activity.model_age_seconds, duration), "Since the last new model. It grows when idle."],
  ].map(([name, value, meaning]) => h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, h("b", {}, value), hint(meaning))));
}

export function committee(bandit) {
  const weights = Object.entries(bandit.committee).sort((one, other) => other[1] - one[1]);
  return weights.length > 0 && `The policy is a committee of models, weighted by how well each predicts: ${
    weights.map(([member, weight]) => `${member} ${percent(Number(weight.toFixed(3)))}`).join(", ")}.`;
}
