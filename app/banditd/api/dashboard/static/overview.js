// All bandits, the troubled ones first.

import { address, linkWith } from "./address.js";
import { call } from "./api.js";
import { fill, h, hint, id } from "./dom.js";
import { feed } from "./feed.js";
import { count, counted, percent } from "./format.js";
import { healthBadge, isUsed, problemsOf } from "./health.js";
import { liftBadge, measureOf, sideEffects } from "./lift.js";
import { firstStep } from "./start.js";

const isTroubled = (bandit) => Boolean(bandit.stopped) || problemsOf(bandit).length > 0;
const byNeed = (one, other) =>
  isTroubled(other) - isTroubled(one) || isUsed(other) - isUsed(one) || one.name.localeCompare(other.name, "en", { numeric: true });

const row = (bandit, isLive) => h("tr", {},
  h("th", { scope: "row" }, h("a", { href: `#${bandit.name}`, "data-key": bandit.name }, id(bandit.name)),
    isTroubled(bandit) && hint(bandit.stopped?.reason ?? problemsOf(bandit)[0])),
  h("td", { "data-label": "Is it healthy?" }, healthBadge(bandit, isLive)),
  h("td", { "data-label": "Is it winning?" }, liftBadge(measureOf(bandit), isLive), sideEffects(bandit)),
  h("td", { "data-label": "Decisions" }, count(bandit.stats.decisions)),
  h("td", { "data-label": "Rollout" }, bandit.stopped ? "Stopped" : percent(bandit.rollout)));

const unreadableRow = ([name, reason]) => h("tr", {},
  h("th", { scope: "row" }, id(name), hint(reason)), h("td", { colspan: 4 }, h("strong", { class: "worse" }, "⚠ Unreadable")));

export function overviewPage(main, { warn, signal }) {
  const search = h("input", { type: "search", "aria-label": "Search bandits", placeholder: "Search bandits" });
  const [start, tally, rows] = [h("div"), hint("Loading…"), h("tbody")];
  const head = ["Bandit", "Is it healthy?", "Is it winning?", "Decisions", "Rollout"].map((name) => h("th", { scope: "col" }, name));
  main.append(start, h("div", { class: "row spread" }, h("div", {}, h("h1", {}, "All bandits"), tally), search),
    h("div", { class: "card" }, h("table", { id: "bandits", class: "stacking" }, h("thead", {}, h("tr", {}, head)), rows)));
  let list = null, isLive = true;

  function draw() {
    if (!list) return;
    const words = search.value.toLowerCase().split(/\s+/);
    const matches = (name) => words.every((word) => name.toLowerCase().includes(word));
    const unreadable = Object.entries(list.unreadable);
    const found = [
      ...unreadable.filter(([name]) => matches(name)).map(unreadableRow),
      ...list.bandits.filter(({ name }) => matches(name)).sort(byNeed).map((bandit) => row(bandit, isLive)),
    ];
    fill(rows, found.length ? found : h("tr", {}, h("th", { colspan: 5 }, hint("No bandit matches."))));
    const troubled = list.bandits.filter(isTroubled).length + unreadable.length;
    fill(tally, counted(list.bandits.length + unreadable.length, "bandit"), troubled > 0 && `, ${troubled} with problems`);
    if (list.bandits.some(isUsed) || unreadable.length) start.replaceChildren();
    else if (!start.firstChild) start.append(firstStep(list.bandits.find(({ name }) => name === "default") ?? list.bandits[0] ?? { name: "YOUR_BANDIT" }));
  }

  function show(answer, trouble) {
    [list, isLive] = [answer, !trouble];
    warn(trouble?.message ?? "");
    if (list && !location.hash) { // The bare address opens the only bandit in use, if there is one.
      const inUse = list.bandits.filter((bandit) => isUsed(bandit) || isTroubled(bandit));
      if (inUse.length === 1 && !Object.keys(list.unreadable).length) return location.replace(`#${inUse[0].name}`);
      history.replaceState(null, "", "#/");
    }
    draw();
  }

  function follow() {
    search.value = address().choices.search ?? "";
    draw();
  }

  search.addEventListener("input", () => {
    history.replaceState(null, "", linkWith({ search: search.value }));
    draw();
  });
  follow();
  feed({ ask: (signal) => call("bandits", { signal }), show, everyMs: 2000, signal });
  return follow;
}
