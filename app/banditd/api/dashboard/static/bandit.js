// One bandit's page: three answers, and then the evidence for each.

import { address } from "./address.js";
import { adminActions } from "./admin.js";
import { call } from "./api.js";
import { armTable } from "./arms.js";
import { campaignTable, capList } from "./campaigns.js";
import { fill, h, hint, id, onClick, say } from "./dom.js";
import { experimentCard } from "./experiment.js";
import { feed } from "./feed.js";
import { brief, clock, counted, percent } from "./format.js";
import { committee, figures, healthSummary, isUsed, problemsOf } from "./health.js";
import { importance, learnedSummary, segments, tests } from "./learned.js";
import { liftDetails, liftSummary, measureOf, metricTable } from "./lift.js";
import { menu, reportAsker, since, SPANS } from "./question.js";
import { safeguards, stopNotice } from "./rollout.js";
import { isRate } from "./smoothing.js";
import { firstStep } from "./start.js";
import { timeline } from "./timeline.js";
import { trial } from "./trial.js";

const NAME = /^[A-Za-z0-9][\w.-]{0,63}$/;

const missing = (name) => h("div", { id: "missing", class: "card stack" }, h("h1", {}, "There is no bandit named ", id(name)),
  h("p", {}, "It may have been deleted, or mistyped. ", h("a", { href: "#/" }, "See the bandits that exist"), "."));

function objectiveOf({ objective }) {
  const terms = Object.entries(objective ?? { reward: 1 }).map(([metric, weight]) => (weight === 1 ? metric : `${weight} × ${metric}`));
  return terms.join(" + ").replaceAll("+ -", "− ");
}

function coverage({ outcomes, since, segments_since }) {
  const differs = since && segments_since && clock(segments_since) !== clock(since);
  const own = differs ? ` Segments and features go back to ${clock(segments_since)}.` : "";
  return outcomes > 0 && `From ${counted(outcomes, "outcome")}${since ? ` since ${clock(since)}` : ""}.${own}`;
}

// The page's frame. `at` holds the places that each refresh fills.
function frame(name, { menus, buttons, arms, campaigns, chart, form }) {
  const at = {};
  const place = (id, tag = "div", attributes = { class: "stack" }) => (at[id] = h(tag, { id, ...attributes }));
  const answer = (question, id) => h("div", { class: "card answer" }, h("h2", {}, question), place(id, "div", {}));
  const element = h("div", { class: "page", hidden: true },
    h("div", { class: "row spread" }, h("div", {}, h("h1", { id: "name" }, id(name)), place("setup", "p", { class: "hint" })),
      h("div", { class: "row" }, buttons)),
    place("stop"), place("start"),
    h("div", { class: "answers" }, answer("Is it healthy?", "health"), answer("Is it winning?", "winning"), answer("What has it learned?", "learned")),
    place("findings", "ul", { class: "stack", "aria-label": "Problems" }),
    place("experiment"), place("safeguards"), place("all-metrics"),
    h("div", { class: "row spread heading" }, h("div", {}, h("h2", {}, "Which arm wins, and for whom"), place("coverage", "p", { class: "hint" })),
      h("div", { class: "row" }, menus.metric.element, menus.span.element)),
    place("report-problem", "p", { class: "notice", role: "alert", hidden: true }),
    place("report", "section"),
    h("h2", { class: "heading" }, "How much it earns"),
    h("div", { class: "wide-narrow" }, chart.element, place("lifts", "div", { class: "card stack" })),
    h("h2", { class: "heading" }, "Traffic and learning"), place("figures", "dl", {}), place("committee", "p", { class: "hint" }),
    h("h2", { class: "heading" }, "Try a context"), form.element);
  at.report.append(
    h("div", { class: "wide-narrow" },
      h("div", { class: "card stack" }, h("div", { class: "row spread" }, h("h3", {}, "Segments"), menus.by.element), place("segments")),
      h("div", { class: "card stack" }, h("h3", {}, "Features that change the best arm"), place("importance"))),
    place("tests"), campaigns.element, arms.element, place("caps"));
  return { element, at };
}

export function banditPage(main, { name, warn, signal }) {
  const absence = main.appendChild(missing(name));
  if (!NAME.test(name)) return () => {};
  absence.hidden = true;
  const path = `bandits/${name}`;
  const admin = adminActions(main, name, path, () => [refreshBandit(), refreshReport(), arms.refresh()]);
  const menus = { metric: menu("metric", "Metric"), span: menu("span", "Time span"), by: menu("by", "Split by") };
  const [change, stop] = ["Change rollout", "Stop rollout"].map((text) => h("button", { class: "quiet" }, text));
  const [arms, chart, form] = [armTable(path, signal, admin.togglePause), timeline(), trial(path, signal)];
  const campaigns = campaignTable(admin.toggleCampaignPause);
  const { element, at } = frame(name, { menus, buttons: [change, stop], arms, campaigns, chart, form });
  const loading = hint("Loading…");
  main.append(loading, element);
  let bandit = null, trouble = null, report = null, reportTrouble = null, known = { metrics: [], features: [] };

  function drawBandit({ metric }, what, format) {
    const share = percent(bandit.rollout);
    fill(at.setup, `The policy “${bandit.policy.name}” `, bandit.stopped ? `is stopped, and would decide ${share} of requests` : `decides ${share} of requests`,
      `, aiming for ${objectiveOf(bandit)}.`, !bandit.stopped && bandit.rollout < 1 && " The rest get your baseline.");
    fill(at.stop, stopNotice(bandit));
    fill(at.experiment, experimentCard(bandit));
    fill(at.safeguards, safeguards(bandit));
    fill(at["all-metrics"], metricTable(bandit, !trouble));
    stop.disabled = bandit.rollout === 0;
    if (isUsed(bandit)) at.start.replaceChildren();
    else if (!at.start.firstChild) at.start.append(firstStep(bandit));
    fill(at.health, healthSummary(bandit, !trouble));
    fill(at.findings, problemsOf(bandit).map((message) => h("li", { class: "notice" }, message)));
    fill(at.winning, liftSummary(bandit, metric, !trouble, what, format));
    fill(at.lifts, liftDetails(measureOf(bandit, metric), what));
    fill(at.figures, figures(bandit));
    fill(at.committee, committee(bandit));
    fill(at.caps, capList(bandit.caps));
    chart.draw(bandit, since());
  }

  function drawReport({ metric, span, by, arm }, what, format) {
    const absent = reportTrouble ? "Not available." : "Loading…", waiting = () => hint(absent);
    known = report ?? known;
    menus.metric.offer([["", `Objective: ${objectiveOf(bandit)}`], ...known.metrics.slice(1).map((each) => [each, each])], metric);
    menus.span.offer(SPANS, span);
    menus.by.offer([["", "Most important feature"], ...known.features.map(({ name }) => [name, name])], by);
    say(at["report-problem"], trouble ? "" : reportTrouble?.message ?? "");
    for (const part of [at.report, at.learned]) part.classList.toggle("stale", Boolean(reportTrouble && report && !trouble));
    fill(at.learned, report ? learnedSummary(report, bandit) : waiting());
    fill(at.coverage, report && coverage(report));
    fill(at.segments, report ? segments(report, bandit, format, what) : waiting());
    fill(at.importance, report ? importance(report, bandit, what) : waiting());
    fill(at.tests, report && tests(report));
    campaigns.draw(report?.campaigns ?? [], bandit.timezone);
    arms.draw(report, bandit, format, arm, absent);
    form.suggest(bandit, report);
  }

  function draw() {
    absence.hidden = trouble?.status !== 404;
    warn(absence.hidden ? trouble?.message ?? "" : "");
    loading.hidden = Boolean(bandit || trouble);
    element.hidden = !bandit;
    if (!bandit) return;
    const { choices } = address();
    const objective = objectiveOf(bandit);
    const what = choices.metric ?? (objective.includes(" ") ? "reward" : objective);
    const format = (choices.metric ?? "objective") === "objective" && isRate(bandit) ? percent : brief;
    drawBandit(choices, what, format);
    drawReport(choices, what, format);
  }

  const refreshBandit = feed({
    ask: (signal) => call(path, { signal }), everyMs: 2000, signal,
    show(...news) { [bandit, trouble] = news; draw(); },
  });
  const refreshReport = feed({
    ask: reportAsker(path), everyMs: 4000, signal,
    show(...news) { [report, reportTrouble] = news; draw(); },
  });
  change.addEventListener("click", () => admin.changeRollout(bandit));
  stop.addEventListener("click", () => admin.stopRollout(bandit));
  onClick(at.stop, "data-resume", () => admin.resume(bandit));
  return () => refreshReport({ forget: true });
}
