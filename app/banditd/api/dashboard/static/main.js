// All that the server sends enters the page as text nodes.

import { drawRewards, drawShares, percent } from "./charts.js";

const REFRESH_MS = 2000;
const KEY = "banditd-key";
const $ = (selector) => document.querySelector(selector);
const count = (value) => value.toLocaleString("en");
const brief = (value, signDisplay = "auto") => value.toLocaleString("en", { maximumSignificantDigits: 3, signDisplay });
const orDash = (value, format) => (value === null ? "–" : format(value));

let bandits = [];
let shownName = null;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Rewriting what has not changed would drop the reader's selection and focus at each refresh.
function fill(parent, children) {
  const same = (child, at) => child.isEqualNode(parent.children[at]);
  if (children.length !== parent.children.length || !children.every(same)) parent.replaceChildren(...children);
}

function say(notice, message) {
  Object.assign(notice, { textContent: message, hidden: !message });
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${(seconds / size).toFixed(seconds < 10 ? 1 : 0)} ${unit}`;
}

async function call(path, body) {
  const key = sessionStorage.getItem(KEY);
  // A header holds bytes, one to a character.
  const headers = key ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
  let response, reply;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal: AbortSignal.timeout(30_000) });
    reply = await response.json();
  } catch {
    throw new Error("The server does not answer, so what is shown may be out of date.");
  }
  if (!response.ok) throw Object.assign(new Error(reply.error?.message ?? response.statusText), { status: response.status });
  return reply;
}

async function refresh() {
  const key = sessionStorage.getItem(KEY);
  let unreadable;
  try {
    ({ bandits, unreadable } = await call("bandits"));
  } catch (error) {
    if (error.status !== 401) return say($("#problem"), error.message);
    sessionStorage.removeItem(KEY);
    say($("#problem"), key ? "That key is wrong." : "");
    bandits = [];
    $("#sign-in").hidden = false;
    $("#key").focus();
    return show();
  }
  const names = Object.keys(unreadable).join(", ");
  say($("#problem"), names && `This server cannot read the configuration of ${names}.`);
  show();
}

function show() {
  const named = (name) => bandits.find((each) => each.name === name);
  const busiest = [...bandits].sort((one, other) => other.stats.decisions - one.stats.decisions)[0];
  const bandit = named(location.hash.slice(1)) ?? named(shownName) ?? busiest;
  fill($("#bandits"), bandits.map((each) => link(each, each === bandit)));
  $("main").hidden = !bandit;
  if (!bandit) return;
  if (bandit.name !== shownName) $("#answer").hidden = $("#refusal").hidden = true;
  shownName = $("#name").textContent = bandit.name;
  const { policy, rollout, feedback, findings, activity } = bandit;
  const silence = feedback.on_silence === "ignore" ? "is ignored" : `counts as ${feedback.on_silence}`;
  $("#setup").textContent =
    `${policy.name} decides ${percent(rollout)} of requests · silence ${silence} after ${duration(feedback.window_seconds)}`;
  const notices = findings.map((finding) => element("li", "notice", finding.message));
  fill($("#findings"), notices.length ? notices : [element("li", "healthy", "✓ No findings")]);
  $("#offered").required = !bandit.arms.length;
  $("#offered-when").textContent = bandit.arms.length ? "if not the bandit's own" : "since the bandit lists none";
  showFigures(bandit);
  for (const [other, lift] of Object.entries(bandit.lift)) showLift($(`#lift-${other}`), lift);
  drawRewards($("#rewards"), activity.reward_over_time);
  drawShares($("#arms"), activity.arm_shares);
  drawShares($("#committee"), bandit.committee);
}

function link(bandit, isShown) {
  const made = element("a", bandit.findings.length ? "troubled" : "", bandit.name);
  return Object.assign(made, { href: `#${bandit.name}`, ariaCurrent: isShown ? "page" : null });
}

function showFigures({ stats, activity }) {
  const figures = Object.entries({
    Decisions: count(stats.decisions),
    Rewarded: orDash(activity.rewarded_share, percent),
    Pending: count(stats.pending),
    Learned: count(stats.learned),
    "Mean reward": orDash(stats.mean_reward, brief),
    "Learner lag": duration(activity.learner_lag_seconds),
    "Model age": orDash(activity.model_age_seconds, duration),
  });
  fill($("#figures"), figures.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
}

function showLift(place, lift) {
  Object.assign(place.querySelector("strong"), {
    textContent: orDash(lift.value, (value) => brief(Number(value.toFixed(12)), "exceptZero")), // Hides rounding noise.
    className: lift.low > 0 ? "better" : lift.high < 0 ? "worse" : "unknown",
  });
  place.querySelector("p").textContent = lift.verdict;
}

// The text is sent as typed, since JavaScript would round a long integer id.
function jsonIn(field, what) {
  const text = field.value.trim() || "null";
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`${what} is not JSON: ${error.message}`);
  }
  return text;
}

$("#trial").addEventListener("submit", async (event) => {
  event.preventDefault();
  $("#answer").hidden = $("#refusal").hidden = true;
  try {
    const body = `{"context": ${jsonIn($("#context"), "The context")}, "arms": ${jsonIn($("#offered"), "The list of arms")}}`;
    const { probabilities, scores } = await call(`bandits/${shownName}/preview`, body);
    const likeliest = Object.entries(probabilities).sort((one, other) => other[1] - one[1]).slice(0, 20);
    const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
    fill($("#answer tbody"), likeliest.map(([arm, chance]) => row(arm, percent(chance), brief(scores[arm]))));
    $("#answer").hidden = false;
  } catch (error) {
    say($("#refusal"), error.message);
  }
});

$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, $("#key").value.trim());
  event.target.reset();
  event.target.hidden = true;
  refresh();
});

addEventListener("hashchange", show);

async function keepFresh() {
  if (!document.hidden && $("#sign-in").hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}
keepFresh();
