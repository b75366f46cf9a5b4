// Small bars that stand beside their number.

import { shape } from "./dom.js";

const frame = (kind, ...marks) => shape("svg", { class: `bar ${kind}`, "aria-hidden": "true" }, marks);

export const bar = (share) => frame("",
  shape("rect", { class: "track", width: "100%", y: 3, height: 6, rx: 3 }),
  shape("rect", { width: `${100 * Math.min(Math.max(share || 0, 0), 1)}%`, y: 3, height: 6, rx: 3 }));

// Returns a function that draws an interval as a band with a dot, on a scale that fits all of these.
export function intervalBars(intervals) {
  const least = Math.min(0, ...intervals.map(({ low }) => low));
  const most = Math.max(0, ...intervals.map(({ high }) => high));
  const x = (value) => (100 * (value - least)) / (most - least || 1);
  return ({ value, low, high }, isBest) => frame(isBest ? "best" : "",
    shape("rect", { class: "track", width: "100%", y: 5, height: 2 }),
    shape("rect", { class: "band", x: `${x(low)}%`, width: `${x(high) - x(low)}%`, y: 1, height: 10, rx: 3 }),
    shape("circle", { cx: `${x(value)}%`, cy: 6, r: 3.5 }));
}
