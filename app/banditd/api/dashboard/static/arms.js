// The sortable table of arms: the report's figures beside each arm's share, budget and rules.

import { linkWith } from "./address.js";
import { idText } from "./api.js";
import { budgetCell, isOffOffer, pauseButton, statesOf, tag } from "./budget.js";
import { fill, h, hint, id, onClick } from "./dom.js";
import { belief, count, counted, orDash, percent, range } from "./format.js";
import { listings } from "./listings.js";
import { figureOf } from "./standing.js";

const FIRST_ROWS = 20, FEWEST_FOR_MEAN = 30;
const meanOf = (row) => (row.too_little_data && row.shown < FEWEST_FOR_MEAN ? null : row.mean);
const COLUMNS = {
  Arm: { meaning: "", of: (row) => row.arm },
  Shown: { meaning: "Outcomes in this time span", of: (row) => row.shown },
  "Mean where shown": { meaning: "Flattered: the policy picks where", of: meanOf, ranks: true },
  "If always shown": { meaning: "The fair comparison, with 95% range", of: (row) => figureOf(row)?.value, ranks: true },
  "Chance best": { meaning: "A belief, not proof", of: (row) => row.chance_best, ranks: true },
  Share: { meaning: "Of recent decisions", of: (row) => row.share },
  Budget: { meaning: "Spent, of the limit", of: ({ listed }) => (listed?.budget ? listed.spent / listed.budget.limit || 0 : null) },
};

function rowsOf(report, bandit, text, lookedUp) {
  const isFound = (arm) => report.isNarrowed || arm.toLowerCase().includes(text.toLowerCase());
  const rows = new Map(report.arms.filter(({ arm }) => isFound(arm)).map((arm) => [arm.arm, { ...arm }]));
  const listed = new Map([...report.listed.arms, ...report.matches].map((each) => [idText(each.id), each]));
  const isWhole = report.arms.length >= report.arm_count;
  for (const arm of text ? report.matches.map((each) => idText(each.id)) : listed.keys()) {
    // A narrowed report says nothing of other arms, so they are left to a search that is no arm's whole id.
    if (!rows.has(arm) && (!report.isNarrowed || arm === text)) rows.set(arm, { arm, shown: isWhole || report.isNarrowed ? 0 : null });
  }
  const shares = new Map(Object.entries(bandit.activity.arm_shares));
  const campaigns = new Map(report.campaigns.map((each) => [idText(each.id), each]));
  for (const row of rows.values()) {
    row.needsLookUp = !listed.has(row.arm) && report.listed.next !== null;
    row.listed = row.needsLookUp ? lookedUp(row.arm) : listed.get(row.arm);
    row.campaign = campaigns.get(idText(row.listed?.campaign ?? ""));
    row.isOff = [row.listed, row.campaign].some((owner) => owner && isOffOffer(owner));
    row.share = row.isOff ? 0 : row.listed?.share ?? shares.get(row.arm);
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

function tags({ isBest, group, listed, campaign }, { groups, direction }) {
  const isGrouped = groups.length > 1;
  return [
    isBest && h("span", { class: direction ? "tag better" : "tag" }, direction ? "Winner" : "Highest", !isGrouped && " overall"),
    [isGrouped && group != null && `Test ${group + 1}`, ...statesOf(listed ?? {})].filter(Boolean).map(tag),
    listed?.campaign != null && hint("Campaign ", id(idText(listed.campaign)), statesOf(campaign ?? {}).map(tag)),
  ];
}

function cells(row, format, { direction }) {
  const { min_share, max_share } = row.listed ?? {};
  const bounds = [min_share && `at least ${percent(min_share)}`, max_share && `at most ${percent(max_share)}`].filter(Boolean).join(", ");
  return [
    orDash(row.shown, count),
    orDash(meanOf(row), format),
    row.too_little_data ? h("span", { class: "unknown" }, "too little data")
      : orDash(figureOf(row), (interval) => [h("b", {}, format(interval.value)), hint(range(interval, format))]),
    orDash(direction ? row.chance_best : null, belief),
    [orDash(row.share, percent), row.isOff ? hint("off the offer") : bounds && hint(bounds)],
    budgetCell(row.listed ?? {}),
    row.listed && pauseButton(row.listed, row.arm),
  ].map((content, at) => h("td", { "data-label": Object.keys(COLUMNS)[at + 1] }, content));
}

export function armTable(path, signal, togglePause) {
  const body = h("div", { class: "stack" });
  const find = h("input", { type: "search", "aria-label": "Find an arm and its rivals", placeholder: "An arm's id, or part of it" });
  const form = h("form", { class: "row" }, find, h("button", { class: "quiet" }, "Find"));
  let order = { column: "Shown", direction: -1 }, showsAll = false, rows = [], last, asked;
  const others = listings(path, signal, () => last && draw(...last));

  const heading = ([name, { meaning }]) => h("th", { scope: "col", "aria-sort": name === order.column && (order.direction > 0 ? "ascending" : "descending") },
    h("button", { "data-sort": name, "data-key": `sort ${name}` }, name), meaning && hint(meaning));

  // `waiting` stands in while there is no report.
  function draw(report, bandit, format, text = "", waiting) {
    last = [report, bandit, format, text, waiting];
    if (text !== asked) find.value = asked = text;
    const back = text && h("p", {}, h("a", { href: linkWith({ arm: "" }) }, "Back to all arms"));
    if (!report) return fill(body, hint(waiting), back);
    rows = inOrder(rowsOf(report, bandit, text, others.get), order).sort((one, other) => (other.arm === text) - (one.arm === text));
    const visible = rows.slice(0, showsAll ? Infinity : FIRST_ROWS);
    others.want(visible.filter(({ needsLookUp }) => needsLookUp).map(({ arm }) => arm));
    if (!rows.length) return fill(body, hint(text ? ["No arm was found whose id holds “", id(text), "”."] : "No arm has been shown yet."), back);
    const total = Math.max(report.arm_count, bandit.arm_count);
    const name = (arm) => (text && !report.isNarrowed && arm !== text ? h("a", { href: linkWith({ arm }) }, id(arm)) : id(arm));
    fill(body, h("table", { id: "arms", class: "stacking" },
      h("thead", {}, h("tr", {}, Object.entries(COLUMNS).map(heading), h("td"))),
      h("tbody", {}, visible.map((row) => h("tr", {}, h("th", { scope: "row" }, name(row.arm), tags(row, report)), cells(row, format, report))))),
    rows.length > FIRST_ROWS && h("p", {}, h("button", { class: "quiet", "data-more": true }, showsAll ? "Show fewer" : `Show ${counted(rows.length, "arm")}`)),
    report.isNarrowed && hint("The report now covers only ", id(text), " and the arms that were on offer with it."),
    !text && total > rows.length && hint(`The table holds ${count(rows.length)} of ${counted(total, "arm")}. Find any other by its id.`), back);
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
  return { element: h("div", { class: "card stack" }, h("div", { class: "row spread" }, h("h3", {}, "Arms"), form), body), draw, refresh: others.refresh };
}
