// Chart.js paints on a canvas, so no label is ever read as markup.

const LONGEST_LABEL = 22;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const percent = (share) => share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });

Object.assign(Chart.defaults, {
  animation: false,
  maintainAspectRatio: false,
  color: colour("hint"),
  borderColor: colour("line"),
});

function draw(canvas, type, data, options, isEmpty) {
  canvas.parentElement.hidden = isEmpty;
  const chart = Chart.getChart(canvas) ?? new Chart(canvas, { type, options });
  chart.data.labels = data.labels;
  // Datasets are kept, so that one hidden through the legend stays hidden.
  chart.data.datasets = data.datasets.map((set, at) => Object.assign(chart.data.datasets[at] ?? {}, set));
  chart.update();
}

export function drawRewards(canvas, points) {
  const line = (side, label, shade) => ({
    label,
    data: points.map((point) => ({ x: Date.parse(point.time), y: point[side] })),
    borderColor: colour(shade),
    backgroundColor: colour(shade),
    borderWidth: 2,
    pointRadius: 1.5,
    spanGaps: true,
  });
  const datasets = [line("policy", "Policy", "accent")];
  if (points.some((point) => point.baseline !== null)) datasets.push(line("baseline", "Baseline", "warning"));
  const displayFormats = { second: "HH:mm:ss", minute: "HH:mm", hour: "MMM d, HH:mm" };
  const options = {
    interaction: { mode: "index", intersect: false },
    plugins: { legend: { align: "end", labels: { boxWidth: 14, boxHeight: 2 } } },
    scales: {
      x: {
        type: "time",
        time: { minUnit: "second", displayFormats },
        grid: { display: false },
        ticks: { maxRotation: 0, autoSkipPadding: 32 },
      },
      y: { beginAtZero: true, ticks: { maxTicksLimit: 6 } },
    },
  };
  draw(canvas, "line", { datasets }, options, !points.length);
}

export function drawShares(canvas, shares) {
  const rows = Object.entries(shares).sort((one, other) => other[1] - one[1]).slice(0, 10);
  function shortLabel(index) {
    const label = this.getLabelForValue(index);
    return label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL - 1)}…` : label;
  }
  const options = {
    indexAxis: "y",
    plugins: { legend: { display: false }, tooltip: { callbacks: { label: (item) => percent(item.raw) } } },
    scales: {
      x: { beginAtZero: true, ticks: { callback: percent, maxTicksLimit: 5, maxRotation: 0 } },
      y: { grid: { display: false }, ticks: { callback: shortLabel, autoSkip: false } },
    },
  };
  const bars = { data: rows.map((row) => row[1]), backgroundColor: colour("accent"), borderRadius: 3, maxBarThickness: 18 };
  canvas.ariaLabel = rows.map(([name, share]) => `${name}: ${percent(share)}`).join(", ");
  draw(canvas, "bar", { labels: rows.map((row) => row[0]), datasets: [bars] }, options, !rows.length);
}
