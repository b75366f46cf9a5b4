// The chart of reward over time. Coordinates are percentages, so it follows the page's width.

import { fill, h, hint, shape } from "./dom.js";
import { brief, clock, count, counted, percent, range } from "./format.js";
import { isRate, smoothed } from "./smoothing.js";

const SIDES = { policy: "Policy", baseline: "Baseline" };
const MOST_POINTS = 60, WIDEST_MS = 1000 << 14;
const compact = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3, notation: "compact" });

// Round numbers, in ascending order, that span zero and every value in about five steps.
export function ticksFor(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const span = high - low || 1;
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= span / 5) ?? 10);
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil((low + span) / step - 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

const describe = (dot, format) =>
  `${format(dot.value)} (${range(dot, format)}), from ${counted(dot.pooled, "outcome")}, ${count(dot.outcomes)} in this span`;

function chart(series, format) {
  const all = series.flatMap(([, dots]) => dots);
  const [start, end] = [Math.min, Math.max].map((pick) => pick(...all.map((dot) => dot.time)));
  const ticks = ticksFor(all.flatMap((dot) => [dot.low, dot.high]));
  const x = (time) => (end > start ? (100 * (time - start)) / (end - start) : 50);
  const y = (reward) => (100 * (ticks.at(-1) - reward)) / (ticks.at(-1) - ticks[0]);
  const trace = (dots, field) => dots.map((dot) => `${x(dot.time)},${y(dot[field])}`).join(" ");
  return shape("svg", { id: "rewards", role: "img", "aria-label": "Mean reward over time. The table below has the numbers." },
    ticks.map((tick) => [
      shape("line", { x2: "100%", y1: `${y(tick)}%`, y2: `${y(tick)}%` }),
      shape("text", { class: "tick", x: -8, y: `${y(tick)}%`, "text-anchor": "end" }, (format === percent ? percent : compact)(tick)),
    ]),
    Object.entries(end > start ? { start, end } : { middle: start }).map(([anchor, time]) =>
      shape("text", { x: `${x(time)}%`, y: "100%", dy: 16, "text-anchor": anchor }, clock(time))),
    series.map(([side, dots]) => shape("g", { class: side },
      shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        shape("polygon", { points: `${trace(dots, "high")} ${trace(dots.toReversed(), "low")}` }),
        shape("polyline", { points: trace(dots, "value") })),
      dots.map((dot) => shape("circle", { cx: `${x(dot.time)}%`, cy: `${y(dot.value)}%`, r: 2 },
        shape("title", {}, `${clock(dot.time)}: ${describe(dot, format)}`))))));
}

// A point gives only its start. Points start a second apart, and their width doubles until they all fit.
function endingAfter(points, since) {
  const length = Date.parse(points.at(-1)?.time) - Date.parse(points[0]?.time);
  let width = 1000;
  while (width < WIDEST_MS && length >= MOST_POINTS * width) width *= 2;
  return points.filter(({ time }) => Date.parse(time) + width > since);
}

export function timeline() {
  const [drawing, rows] = [h("div"), h("tbody")];
  const numbers = h("details", {}, h("summary", {}, "The counts behind each point"), h("table", { id: "points" }, rows));

  function draw(bandit, since) {
    const points = endingAfter(bandit.activity.reward_over_time, since);
    const format = isRate(bandit) ? percent : brief;
    const series = Object.keys(SIDES).map((side) => [side, smoothed(points, side, format === percent)]).filter(([, dots]) => dots.length);
    numbers.hidden = !series.length;
    if (!series.length) return fill(drawing, hint("No outcome in this time span. Where silence is a reward, each waits for its window to close."));
    fill(drawing,
      h("p", { class: "row" }, series.map(([side]) => h("span", { class: side }, `● ${SIDES[side]}`))),
      chart(series, format),
      hint("The objective's mean, smoothed over neighbouring spans. The band is its 95% range."));
    fill(rows, series.map(([side, dots]) => dots.toReversed().map((dot) =>
      h("tr", {}, h("th", { scope: "row" }, `${SIDES[side]}, ${clock(dot.time)}`), h("td", {}, describe(dot, format))))));
  }

  return { element: h("div", { class: "card" }, h("h3", {}, "Reward over time"), drawing, numbers), draw };
}
