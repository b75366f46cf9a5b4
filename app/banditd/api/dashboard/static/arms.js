// The sortable table of arms: the report's figures beside each arm's share, budget and rules.

import { linkWith } from "./address.js";
import { idText } from "./api.js";
import { budgetCell, pauseButton, statesOf, tag } from "./budget.js";
import { fill, h, hint, id, onClick } from "./dom.js";
import { count, counted, orDash, percent, range } from "./format.js";

const FIRST_ROWS = 20;
const COLUMNS = {
  Arm: { meaning: "", of: (row) => row.arm },
  Shown: { meaning: "Outcomes in this time span", of: (row) => row.shown },
  "Mean where shown": { meaning: "Flattered: the policy picks where", of: (row) => row.mean, ranks: true },
  "If always shown": { meaning: "The fair comparison, with 95% range", of: (row) => row.if_always_shown?.value, ranks: true },
  Share: { meaning: "Of recent decisions", of: (row) => row.share },
  Budget: { meaning: "Spent, of the limit", of: ({ listed }) => (listed?.budget ? listed.spent / listed.budget.limit || 0 : null) },
};

function rowsOf(report, bandit, only) {
  const rows = new Map(report.arms.map((arm) => [arm.arm, { ...arm }]));
  for (const listed of report.listed.arms) {
    const arm = idText(listed.id);
    const isUnshown = report.arms.length >= report.arm_count;
    if (!only || rows.has(arm) || arm === only) rows.set(arm, { arm, shown: isUnshown ? 0 : null, ...rows.get(arm), listed });
  }
  const shares = new Map(Object.entries(bandit.activity.arm_shares));
  const campaigns = new Map(report.campaigns.map((each) => [idText(each.id), each]));
  for (const row of rows.values()) {
    row.share = row.listed?.share ?? shares.get(row.arm);
    row.campaign = campaigns.get(idText(row.listed?.campaign ?? ""));
  }
  report.groups.forEach(({ arms, best_arm }, group) => {
    for (const arm of arms.filter((arm) => rows.has(arm))) {
      const row = rows.get(arm);
      row.group ??= group;
      row.isBest ||= arm === best_arm && arms.length > 1;
    }
  });
  return [...rows.values()];
}

// Rewards are ranked only within a group. Blanks come last in either direction.
function inOrder(rows, { column, direction }) {
  const { of, ranks } = COLUMNS[column];
  const compare = (one, other) => (typeof one === "string" ? one.localeCompare(other, "en", { numeric: true }) : one - other);
  return rows.sort((one, other) => (of(one) == null) - (of(other) == null)
    || (ranks && one.group - other.group) || direction * compare(of(one) ?? 0, of(other) ?? 0));
}

function tags({ isBest, group, listed, campaign }, isGrouped) {
  return [
    isBest && h("span", { class: "tag better" }, isGrouped ? "Winner" : "Winner overall"),
    [isGrouped && group != null && `Test ${group + 1}`, ...statesOf(listed ?? {})].filter(Boolean).map(tag),
    listed?.campaign != null && hint("Campaign ", id(idText(listed.campaign)), statesOf(campaign ?? {}).map(tag)),
  ];
}

function cells(row, format) {
  const { min_share, max_share } = row.listed ?? {};
  const bounds = [min_share && `at least ${percent(min_share)}`, max_share && `at most ${percent(max_share)}`].filter(Boolean).join(", ");
  return [
    orDash(row.shown, count),
    orDash(row.mean, format),
    orDash(row.if_always_shown, (interval) => [h("b", {}, format(interval.value)), hint(range(interval, format))]),
    [orDash(row.share, percent), bounds && hint(bounds)],
    budgetCell(row.listed ?? {}),
    row.listed && pauseButton(row.listed, row.arm),
  ].map((content, at) => h("td", { "data-label": Object.keys(COLUMNS)[at + 1] }, content));
}

export function armTable(togglePause) {
  const body = h("div", { class: "stack" });
  const find = h("input", { type: "search", "aria-label": "Find an arm and its rivals", placeholder: "An arm's whole id" });
  const form = h("form", { class: "row" }, find, h("button", { class: "quiet" }, "Find"));
  let order = { column: "Shown", direction: -1 }, showsAll = false, rows = [], last, asked;

  const heading = ([name, { meaning }]) => h("th", { scope: "col", "aria-sort": name === order.column && (order.direction > 0 ? "ascending" : "descending") },
    h("button", { "data-sort": name, "data-key": `sort ${name}` }, name), meaning && hint(meaning));

  function draw(report, bandit, format, only = "") {
    last = [report, bandit, format, only];
    if (only !== asked) find.value = asked = only;
    if (!report) return fill(body, hint("Loading…"));
    rows = inOrder(rowsOf(report, bandit, only), order);
    const back = only && h("p", {}, h("a", { href: linkWith({ arm: "" }) }, "Back to all arms"));
    if (!rows.length) return fill(body, hint(only ? "No arm has this id." : "No arm has been shown yet."), back);
    const total = Math.max(report.arm_count, only ? 0 : bandit.arm_count);
    fill(body, h("table", { id: "arms", class: "stacking" },
      h("thead", {}, h("tr", {}, Object.entries(COLUMNS).map(heading), h("td"))),
      h("tbody", {}, rows.slice(0, showsAll ? Infinity : FIRST_ROWS).map((row) =>
        h("tr", {}, h("th", { scope: "row" }, id(row.arm), tags(row, report.groups.length > 1)), cells(row, format))))),
    rows.length > FIRST_ROWS && h("p", {}, h("button", { class: "quiet", "data-more": true }, showsAll ? "Show fewer" : `Show ${counted(rows.length, "arm")}`)),
    !only && total > rows.length && hint(`The table holds ${count(rows.length)} of ${counted(total, "arm")}. Find any other by its id.`), back);
  }

  onClick(body, "data-sort", (column) => {
    order = { column, direction: column === order.column ? -order.direction : column === "Arm" ? 1 : -1 };
    draw(...last);
  });
  onClick(body, "data-more", () => {
    showsAll = !showsAll;
    draw(...last);
  });
  onClick(body, "data-pause", (arm) => togglePause(rows.find((row) => row.arm === arm).listed));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = linkWith({ arm: find.value });
  });
  return { element: h("div", { class: "card stack" }, h("div", { class: "row spread" }, h("h3", {}, "Arms"), form), body), draw };
}
