// What the reader asks of the report: the metric, the time span, the feature to split by, and an arm.

import { address, linkWith } from "./address.js";
import { call, serverNow } from "./api.js";
import { fill, h } from "./dom.js";
import { leadingFeature } from "./learned.js";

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

// Returns a function that fetches the report, with the feature it is split `by`, the `listed` arms and the `campaigns`.
export function reportAsker(path) {
  let leading;
  return async (signal) => {
    const { by, metric, arm } = address().choices;
    const query = { metric, arm, limit: MOST_ARMS, since: since() && new Date(since()).toISOString() };
    const split = async (by) => ({ ...await call(`${path}/report`, { query: { ...query, by }, signal }), by });
    const after = [...arm ?? ""].slice(0, -1).join(""); // The page of arms that starts just before the one asked for.
    let [report, listed, { campaigns }] = await Promise.all([
      // A reset, or another time span, may have taken the leading feature away.
      split(by ?? leading).catch((error) => (error.status === 422 && !by && leading ? split() : Promise.reject(error))),
      call(`${path}/arms`, { query: { after }, signal }),
      call(`${path}/campaigns`, { signal }),
    ]);
    if (!by && (leading = leadingFeature(report, leading)) !== report.by) report = await split(leading);
    return { ...report, listed, campaigns };
  };
}
