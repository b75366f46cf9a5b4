// Charts in SVG. Coordinates are percentages, so they follow the page's width. Labels enter as text nodes.

export const percent = (share) => share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
const brief = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3, notation: "compact" });
const SIDES = [["policy", "Policy", "var(--accent)"], ["baseline", "Baseline", "var(--warning)"]];
const MOST_BARS = 10;
const DAY_MS = 86_400_000;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function draw(svg, shapes) {
  svg.parentElement.hidden = !shapes.length;
  const drawing = shape("g", {}, ...shapes);
  // Replacing an unchanged drawing would close the tooltip that the reader has open.
  if (!drawing.isEqualNode(svg.firstChild)) svg.replaceChildren(drawing);
}

// Round numbers, in ascending order, that span zero and every value in about five steps.
function ticksFor(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const span = high - low || 1;
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= span / 5) ?? 10);
  const [first, last] = [Math.floor(low / step), Math.ceil((low + span) / step)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

export function drawRewards(svg, points) {
  if (!points.length) return draw(svg, []);
  const [start, end] = [points[0], points.at(-1)].map((point) => Date.parse(point.time));
  const ticks = ticksFor(points.flatMap((point) => [point.policy ?? 0, point.baseline ?? 0]));
  const x = (time) => `${end > start ? (100 * (time - start)) / (end - start) : 50}%`;
  const y = (reward) => `${(100 * (ticks.at(-1) - reward)) / (ticks.at(-1) - ticks[0])}%`;
  const detail = end - start > DAY_MS / 2 ? { month: "short", day: "numeric" } : { second: "2-digit" };
  const clock = (time) => new Date(time).toLocaleString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...detail });
  const grid = ticks.flatMap((tick) => [
    shape("line", { x2: "100%", y1: y(tick), y2: y(tick), stroke: "var(--line)" }),
    shape("text", { x: -8, y: y(tick), "text-anchor": "end" }, brief(tick)),
  ]);
  const times = Object.entries(end > start ? { start, middle: (start + end) / 2, end } : { start }).map(([anchor, time]) =>
    shape("text", { x: x(time), y: "100%", dy: 16, "text-anchor": anchor, class: anchor }, clock(time)));
  const series = SIDES.map(([side, label, colour], index) => {
    const known = points.filter((point) => point[side] !== null).map((point) => [Date.parse(point.time), point[side]]);
    const marks = known.flatMap(([time, reward], at) => {
      const [timeBefore, rewardBefore] = known[Math.max(at - 1, 0)];
      const segment = shape("line", { x1: x(timeBefore), y1: y(rewardBefore), x2: x(time), y2: y(reward), stroke: colour });
      return [segment, shape("circle", { cx: x(time), cy: y(reward), r: 2.5 }, shape("title", {}, `${clock(time)}: ${brief(reward)}`))];
    });
    const legend = known.length ? shape("text", { x: 80 * index, y: -14 }, `● ${label}`) : "";
    return shape("g", { class: side, fill: colour, "stroke-width": 2 }, ...marks, legend);
  });
  draw(svg, [...grid, ...times, ...series]);
}

export function drawShares(svg, shares) {
  const rows = Object.entries(shares).sort((one, other) => other[1] - one[1]).slice(0, MOST_BARS);
  svg.ariaLabel = rows.map(([name, share]) => `${name}: ${percent(share)}`).join(", ");
  draw(svg, rows.map(([name, share], index) => shape(
    "svg", { y: index * Math.min(30, 220 / rows.length), height: 20 }, shape("title", {}, `${name}: ${percent(share)}`),
    shape("svg", { width: "34%" }, shape("text", { y: 10 }, name)), // An inner svg clips a long name.
    shape("rect", { x: "36%", y: 2, width: `${(48 * share) / (rows[0][1] || 1)}%`, height: 16, rx: 3, fill: "var(--accent)" }),
    shape("text", { x: "100%", y: 10, "text-anchor": "end" }, percent(share)),
  )));
}
