// Mean rewards over time, each pooled with its neighbours until chance no longer draws the line.

const Z = 1.96;
const WANTED_ERROR = 0.12; // Of the mean. A rate of 1% takes 6,900 outcomes, and one of 50% takes 70.
const MOST_POOLED = 0.5; // Of all outcomes, so that a trend can still show.
const sum = (items, term) => items.reduce((total, item) => total + term(item), 0);

const spansOf = (points, side) => points.filter((point) => point[side] !== null && point[`${side}_outcomes`] > 0)
  .map((point) => ({ time: Date.parse(point.time), outcomes: point[`${side}_outcomes`], mean: point[side], deviation: point.deviation ?? 0 }));

function pool(spans) {
  const outcomes = sum(spans, (span) => span.outcomes);
  const mean = sum(spans, (span) => span.outcomes * span.mean) / outcomes;
  const variance = sum(spans, (span) => span.outcomes * (span.deviation ** 2 + (span.mean - mean) ** 2)) / outcomes;
  return { outcomes, mean, variance };
}

// Rewards between 0 and 1 reach the variance of a coin only if each is 0 or 1.
export function isRate({ reward_range: [least, most], activity }) {
  const spans = activity.reward_over_time.filter((point) => point.outcomes > 0).map((point) => ({
    outcomes: point.outcomes,
    mean: (point.policy * point.policy_outcomes + point.baseline * point.baseline_outcomes) / point.outcomes,
    deviation: point.deviation ?? 0,
  }));
  const { mean, variance } = pool(spans);
  return least === 0 && most === 1 && variance >= 0.99 * mean * (1 - mean);
}

// Wilson's interval, which keeps a width where there has been no click.
function rateBand({ mean, outcomes }) {
  const extra = Z ** 2 / outcomes;
  const half = Math.sqrt(extra * Math.max(mean * (1 - mean), 0) + extra ** 2 / 4);
  return { low: (mean + extra / 2 - half) / (1 + extra), high: (mean + extra / 2 + half) / (1 + extra) };
}

function meanBand({ mean, outcomes, variance }, overall) {
  const half = Z * Math.sqrt(Math.max(variance, overall.variance) / outcomes);
  return { low: mean - half, high: mean + half };
}

// For each span: its own `outcomes`, the number `pooled`, and their mean as `value`, `low` and `high`.
export function smoothed(points, side, asRate) {
  const spans = spansOf(points, side);
  const overall = pool(spans);
  const wanted = Math.min(overall.variance / (WANTED_ERROR * overall.mean) ** 2 || 0, MOST_POOLED * overall.outcomes);
  return spans.map(({ time, outcomes }, at) => {
    let near, reach = 0;
    do near = pool(spans.slice(Math.max(at - reach, 0), at + ++reach)); while (near.outcomes < wanted);
    return { time, outcomes, pooled: near.outcomes, value: near.mean, ...(asRate ? rateBand(near) : meanBand(near, overall)) };
  });
}
