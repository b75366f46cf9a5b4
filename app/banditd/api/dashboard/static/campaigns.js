// The table of campaigns, and the caps on what one unit is shown.

import { idText } from "./api.js";
import { budgetCell, pauseButton, statesOf, tag } from "./budget.js";
import { fill, h, hint, id, onClick } from "./dom.js";
import { amount, count, counted, dateIn } from "./format.js";

const FIRST_ROWS = 20;
const COLUMNS = ["Budget", "Starts", "Ends", "Arms"];

function row(campaign, timezone) {
  const name = idText(campaign.id);
  const dates = [campaign.starts, campaign.ends].map((time) => (time ? dateIn(time, timezone) : "–"));
  return h("tr", {}, h("th", { scope: "row" }, id(name), statesOf(campaign).map(tag)),
    [budgetCell(campaign), ...dates, count(campaign.arm_count), pauseButton(campaign, name, `campaign ${name}`)]
      .map((content, at) => h("td", { "data-label": COLUMNS[at] }, content)));
}

export function campaignTable(togglePause) {
  const body = h("div", { class: "stack" });
  const find = h("input", { type: "search", "aria-label": "Find a campaign", placeholder: "Part of a campaign's id" });
  const element = h("div", { class: "card stack", hidden: true }, h("div", { class: "row spread" }, h("h3", {}, "Campaigns"), find), body);
  let campaigns = [], timezone;

  function redraw() {
    const found = campaigns.filter((each) => idText(each.id).toLowerCase().includes(find.value.toLowerCase()));
    element.hidden = !campaigns.length;
    if (!found.length) return fill(body, hint("No campaign's id holds this text."));
    fill(body, h("table", { id: "campaigns", class: "stacking" },
      h("thead", {}, h("tr", {}, ["Campaign", ...COLUMNS].map((name) => h("th", { scope: "col" }, name)), h("td"))),
      h("tbody", {}, found.slice(0, FIRST_ROWS).map((each) => row(each, timezone)))),
    hint(`Dates, days and months are in ${timezone}.`,
      found.length > FIRST_ROWS && ` The table holds ${FIRST_ROWS} of ${counted(found.length, "campaign")}. Find any other by its id.`));
  }

  find.addEventListener("input", redraw);
  onClick(body, "data-pause", (name) => togglePause(campaigns.find((each) => idText(each.id) === name)));
  return { element, draw(...news) { [campaigns, timezone] = news; redraw(); } };
}

// In the largest unit that states it exactly.
function span(seconds) {
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds % size === 0) ?? [1, "second"];
  return seconds === size ? unit : `${amount(seconds / size)} ${unit}s`;
}

const capText = ({ limit, seconds, by, of }) => [
  "At most ", of === "showings" ? counted(limit, "showing") : [`${count(limit)} × `, id(of)],
  " for each ", ["arm", "campaign"].includes(by) ? by : ["value of ", id(by)], seconds ? `, in any ${span(seconds)}.` : ", in all.",
];

export const capList = (caps) => caps.length > 0 && h("div", { class: "card stack" }, h("h3", {}, "Caps for each unit"),
  caps.map((cap) => h("p", {}, capText(cap))), hint("A request with no unit is not capped."));
