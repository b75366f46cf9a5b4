// What the reader asks of the report: the metric, the time span, the feature to split by, and an arm.

import { address, linkWith } from "./address.js";
import { call, serverNow } from "./api.js";
import { fill, h } from "./dom.js";
import { leadingFeature } from "./learned.js";
import { listingOf } from "./listings.js";

const MOST_ARMS = 200;
export const SPANS = [["", "All time"], ["3600", "Last hour"], ["86400", "Last 24 hours"], ["604800", "Last 7 days"], ["2592000", "Last 30 days"]];

export function since() {
  const { span } = address().choices;
  return span && SPANS.some(([seconds]) => seconds === span) ? serverNow() - 1000 * span : 0;
}

// A menu whose choice lives in the address.
export function menu(choice, label) {
  const select = h("select", { id: choice });
  select.addEventListener("change", () => { location.hash = linkWith({ [choice]: select.value }); });
  function offer(options, chosen = "") {
    const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
    fill(select, all.map(([value, text]) => h("option", { value }, text)));
    if (select.value !== chosen) select.value = chosen;
  }
  return { element: h("div", { class: "menu" }, h("label", { for: choice }, label), select), offer };
}

// The listed arms whose ids hold `text`. Where they are many, the page may lack the one whose whole id it is.
async function matching(path, text, signal) {
  const page = await call(`${path}/arms`, { query: { search: text, limit: MOST_ARMS }, signal });
  const whole = page.next !== null && await listingOf(path, text, signal);
  return whole ? [whole, ...page.arms] : page.arms;
}

// Returns a function that fetches the report, with the feature it is split `by`, the `listed` arms and the `campaigns`.
// With a search, `matches` are the listed arms that it finds, and `isNarrowed` says that the report is of one arm and its rivals.
export function reportAsker(path) {
  let leading;
  return async (signal) => {
    const { by, metric, arm } = address().choices;
    const query = { metric, limit: MOST_ARMS, since: since() && new Date(since()).toISOString() };
    const orElse = (other) => (error) => ([400, 422].includes(error.status) && other ? other() : Promise.reject(error));
    const get = async (by, arm) => ({ ...await call(`${path}/report`, { query: { ...query, by, arm }, signal }), by, isNarrowed: Boolean(arm) });
    // The text may be part of an id, or the id of an arm that has no outcome.
    const split = (by) => get(by, arm).catch(orElse(arm && (() => get(by))));
    let [report, listed, matches, { campaigns }] = await Promise.all([
      // A reset, or another time span, may have taken the leading feature away.
      split(by ?? leading).catch(orElse(!by && leading && split)),
      call(`${path}/arms`, { signal }),
      arm ? matching(path, arm, signal) : [],
      call(`${path}/campaigns`, { signal }),
    ]);
    if (!by && (leading = leadingFeature(report, leading)) !== report.by) report = await split(leading);
    return { ...report, listed, matches, campaigns };
  };
}
