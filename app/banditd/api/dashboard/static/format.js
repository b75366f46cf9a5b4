// Numbers and times as people read them.

const NOISE = 1e-12;
const written = (value, options) => (Math.abs(value) < NOISE ? 0 : value).toLocaleString("en", options);

export const count = (value) => written(value, { maximumFractionDigits: 0 });
export const amount = (value) => written(value, { maximumFractionDigits: 6 });
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const brief = (value) => written(value, { maximumSignificantDigits: 3 });
export const signed = (value) => written(value, { maximumSignificantDigits: 3, signDisplay: "exceptZero" });
export const percent = (share) =>
  written(share, { style: "percent", maximumSignificantDigits: Math.abs(share) < 0.1 ? 2 : 3, maximumFractionDigits: 3, roundingPriority: "lessPrecision" });
// A belief is never shown as a certainty.
export const belief = (chance) => (chance > 0.99 ? "over 99%" : chance < 0.01 ? "under 1%" : `${Math.round(100 * chance)}%`);
export const orDash = (value, format) => (value == null ? "–" : format(value));
export const range = ({ low, high }, format) => `${format(low)} to ${format(high)}`;

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${(seconds / size).toFixed(seconds < 10 ? 1 : 0)} ${unit}`;
}

export function dateIn(time, timeZone) {
  const write = (zone) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23", timeZone: zone });
  try {
    return write(timeZone);
  } catch { // The server may know a zone that the browser does not.
    return `${write("UTC")} UTC`;
  }
}

export const moment = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

export function clock(time) {
  const isRecent = Math.abs(Date.now() - new Date(time)) < 12 * 3_600_000;
  const detail = isRecent ? { second: "2-digit" } : { month: "short", day: "numeric" };
  return new Date(time).toLocaleString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...detail });
}
