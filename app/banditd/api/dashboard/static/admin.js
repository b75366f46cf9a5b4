// Changes to a bandit. Each is confirmed first, and takes the admin key.

import { call, idText } from "./api.js";
import { h, id, say } from "./dom.js";
import { percent } from "./format.js";

const NEEDS_BASELINE = "Below 100%, every request must name a baseline arm. Those that do not will be refused.";

function confirmChange(parent, { title, content, verb, send, done }) {
  const refusal = h("p", { class: "notice", role: "alert", hidden: true });
  const cancel = h("button", { type: "button", class: "quiet" }, "Cancel");
  const changeKey = h("button", { type: "button", class: "quiet", hidden: true }, "Enter the admin key");
  const accept = h("button", {}, verb);
  const form = h("form", { class: "stack" }, h("h2", { id: "question" }, title), content, refusal, h("div", { class: "row" }, cancel, accept, changeKey));
  const dialog = parent.appendChild(h("dialog", { class: "card", "aria-labelledby": "question" }, form));
  dialog.addEventListener("close", () => dialog.remove());
  cancel.addEventListener("click", () => dialog.close());
  changeKey.addEventListener("click", () => dispatchEvent(new Event("key-wanted")));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    accept.disabled = true;
    try {
      await send();
      dialog.close();
      done();
    } catch (error) {
      say(refusal, `${error.status && error.status < 500 ? "Nothing was changed." : "The change may not have been made."} ${error.message}`);
      changeKey.hidden = error.status !== 403;
      accept.disabled = false;
    }
  });
  dialog.showModal();
}

export function adminActions(parent, name, path, done) {
  const patch = (where, changes) => call(where, { method: "PATCH", body: JSON.stringify(changes) });
  const ask = (question) => confirmChange(parent, { ...question, done });
  const warning = (ramping) => h("p", { class: "notice" }, NEEDS_BASELINE, ramping && " This also ends the ramp.");
  return {
    changeRollout({ rollout: now, ramping, stopped }) {
      const share = h("input", { type: "number", min: 0, max: 100, step: "any", required: true, value: Number((100 * now).toFixed(6)) });
      ask({
        title: ["Change the rollout of ", id(name), "?"],
        content: [h("p", {}, stopped ? "The bandit is stopped, so the new share holds only once you resume."
          : `The policy now decides ${percent(now)} of requests, and the rest get their baseline.`),
          h("label", {}, "New share, in percent", share), warning(ramping)],
        verb: "Change the rollout",
        send: () => patch(path, { rollout: Number((share.valueAsNumber / 100).toFixed(8)) }),
      });
    },
    stopRollout({ ramping }) {
      ask({
        title: ["Stop the rollout of ", id(name), "?"],
        content: [h("p", {}, "The rollout goes to 0%, so every request gets its baseline. What was learned is kept."), warning(ramping)],
        verb: "Stop the rollout",
        send: () => patch(path, { rollout: 0 }),
      });
    },
    resume({ stopped, rollout }) {
      ask({
        title: ["Resume ", id(name), "?"],
        content: [h("p", {}, stopped.reason), h("p", {}, `The policy will again decide ${percent(rollout)} of requests. Mend the cause first.`)],
        verb: "Resume the rollout",
        send: () => call(`${path}/resume`, { method: "POST" }),
      });
    },
    togglePause(arm) {
      const isPaused = arm.enabled === false;
      ask({
        title: [isPaused ? "Resume " : "Pause ", id(idText(arm.id)), "?"],
        content: h("p", {}, isPaused ? "It goes back on offer within a second."
          : "It goes off the offer within a second, and what was learned is kept. A request that has no other arm left will be refused."),
        verb: isPaused ? "Resume the arm" : "Pause the arm",
        send: () => patch(`${path}/arms`, { update: [{ id: arm.id, enabled: isPaused ? null : false }] }),
      });
    },
    toggleCampaignPause(campaign) {
      const isPaused = campaign.enabled === false;
      ask({
        title: [isPaused ? "Resume the campaign " : "Pause the campaign ", id(idText(campaign.id)), "?"],
        content: h("p", {}, isPaused ? "Its arms go back on offer within a second, if their own rules allow."
          : "All its arms go off the offer within a second. A request that has no other arm left will be refused."),
        verb: isPaused ? "Resume the campaign" : "Pause the campaign",
        async send() {
          // An upsert would bring back one that was removed while the question stood.
          const { campaigns } = await call(`${path}/campaigns`);
          if (!campaigns.some((each) => idText(each.id) === idText(campaign.id))) throw Object.assign(new Error("The campaign has been removed."), { status: 404 });
          await patch(`${path}/campaigns`, { upsert: [{ id: campaign.id, enabled: isPaused ? null : false }] });
        },
      });
    },
  };
}
