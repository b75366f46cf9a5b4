// The first step, for a server or a bandit that has had no traffic.

import { key } from "./api.js";
import { h, hint } from "./dom.js";

function step(title, path, body) {
  const header = key.get() ? ' \\\n  -H "Authorization: Bearer $BANDITD_API_KEY"' : "";
  const code = h("pre", {}, `curl ${new URL(path, location.href)}${header} \\\n  -d '${JSON.stringify(body)}'`);
  const copy = h("button", { class: "quiet", "aria-live": "polite" }, "Copy");
  copy.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      copy.textContent = "Copied";
    } catch { // Browsers lend the clipboard only to HTTPS and localhost.
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected: now copy it";
    }
  });
  return [h("div", { class: "row spread" }, h("h3", {}, title), copy), code];
}

export function firstStep(bandit) {
  const request = {
    bandit: bandit.name === "default" ? undefined : bandit.name,
    context: { device: "phone" },
    arms: bandit.arm_count ? undefined : ["sale", "new"],
    baseline: bandit.rollout < 1 ? (bandit.arm_count ? "YOUR_USUAL_ARM" : "sale") : undefined,
  };
  return h("section", { id: "first-step", class: "card stack" },
    h("h2", {}, "Make your first decision"),
    step("1. Ask which arm to show", "decide", request),
    step("2. Say how it went, with the decision_id of the answer", "reward", { decision_id: "DECISION_ID", reward: 1 }),
    hint("This page follows along. To see it with simulated traffic, run ", h("code", {}, "banditd demo"), "."));
}
