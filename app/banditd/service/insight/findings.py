"""Why a bandit may not be learning, and what to do. A finding names features, never their values."""

from collections.abc import Iterator

from pydantic import field_validator

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.monitor.monitor import Summary
from banditd.policies.registry import POLICIES
from banditd.records.arms import BY_ARM, BY_CAMPAIGN, IMPRESSIONS, SHOWINGS
from banditd.records.config import BanditConfig
from banditd.records.errors import quoted
from banditd.records.fields import Record
from banditd.service.insight.finding_codes import FINDING_CODES
from banditd.service.insight.lift import lift_in_own_units, lift_of
from banditd.service.learning.status import Status, lag_seconds, recent_rewards
from banditd.service.refusals import present_spell
from banditd.store.base import BanditState
from banditd.store.protocols import Store

BEHIND_SECONDS = 10
_NEWS_MS = 86_400_000
_NOTABLE_STEP_MS = 10_000
# Healthy traffic has a few late or clipped rewards, so a finding takes this many, and this share.
_FEWEST_REWARDS = 3
_SHARE_OF_REWARDS = 0.05
# At a reward rate of 0.5%, fewer than 1 new bandit in 100 begins with this many outcomes and no reward.
_SILENT_OUTCOMES = 1000
_OTHER_REWARDS = 200
_NAMED_METRICS = 3
# An error's own message may quote a request, so a finding goes by its code.
_REMEDIES = {
    "baseline_required": 'they send no "baseline", which every request needs while the rollout is below 1 or the '
    "bandit is stopped. Send the arm that you would show without the bandit",
    "no_arms": "no arm is on offer. Enable or add an arm, and check campaigns, budgets, dates, caps and the requests' "
    '"where" and "without"',
}


class Finding(Record):
    """Something that keeps a bandit from working well."""

    code: str
    """Which kind it is, such as `only_successes`."""
    message: str
    """What is seen, and what to do. It names features, never their values."""

    @field_validator("code")
    @classmethod
    def _is_listed(cls, code: str) -> str:
        if code not in FINDING_CODES:
            raise ValueError(f"Add {code} to FINDING_CODES")
        return code


def findings_of(
    state: BanditState, status: Status, summary: Summary, config: BanditConfig, fullness: str | None
) -> list[Finding]:
    found = (
        *_of_store(state, fullness),
        *_of_learner(state, status),
        *_of_missing_calls(state, status, summary, config),
        *_of_rewards(state, status, summary, config),
        *_of_features(summary, config),
        *_of_rollout(summary, config),
        *_of_lift(summary, config),
        *_of_world(state, summary, config),
    )
    return [Finding(code=code, message=message) for code, message in found]


def _of_store(state: BanditState, fullness: str | None) -> Iterator[tuple[str, str]]:
    if fullness:
        yield "store_full", f"The store has no room, so decisions go unlogged and rewards are refused. {fullness}"
    stepped_at, lead = state.clock.last_step(state.now)
    if lead >= _NOTABLE_STEP_MS and state.now - stepped_at < _NEWS_MS:
        yield (
            "clock_stepped",
            f"The store's clock stepped back by {lead / 1000:,.0f} seconds. Learning goes on, but if it had first "
            "jumped ahead, the windows that were open then closed early. Check the time service of its machine.",
        )


def findings_of_refusals(store: Store, state: BanditState) -> Iterator[tuple[str, str]]:
    if spell := present_spell(store, state):
        code = max(sorted(spell.causes), key=spell.causes.__getitem__)
        cause = _REMEDIES.get(code, "the error's message names a fault. Read it in the answer to one of them")
        yield (
            "requests_refused",
            f"{spell.refused:,} of the last {spell.refused + spell.served:,} requests to /decide were refused, so "
            f"their callers got no arm. The commonest error is {code}: {cause}.",
        )


def _of_learner(state: BanditState, status: Status) -> Iterator[tuple[str, str]]:
    if status.error:
        yield "learner_behind", f"Learning has stopped, and decisions come from the last model. {status.error}"
    elif (lag := lag_seconds(state, status)) >= BEHIND_SECONDS:
        yield (
            "learner_behind",
            f"The learner is {lag:,.0f} seconds behind, with {state.position - status.position:,} events unread, so "
            "decisions come from an old model. Check that one runs (banditd serve, with --role all or learner). "
            "If it does, give it more CPU or choose a cheaper policy.",
        )


def _of_missing_calls(
    state: BanditState, status: Status, summary: Summary, config: BanditConfig
) -> Iterator[tuple[str, str]]:
    outcomes = status.learned + status.skipped - status.imported
    if not state.rewards and not state.late and (silent := outcomes + status.expired) >= _SILENT_OUTCOMES:
        yield (
            "no_rewards",
            f"No reward has arrived, and {silent:,} outcomes have closed in silence, so no arm can be told from "
            "another. Unless rewards are that rare, check that /reward is called, and what it answers.",
        )
    elif summary.silent_run:
        yield (
            "rewards_stopped",
            f"The last {summary.silent_run:,} outcomes closed in silence, though rewards used to arrive. Check that "
            "/reward is still called, and what it answers.",
        )
    if summary.never_activated and config.feedback.on_silence != "ignore":
        counted, unseen = summary.never_activated
        yield (
            "never_activated",
            f"{counted:,} outcomes counted only because their decision had a reward, and {unseen:,} others were never "
            "activated, so the arms look better than they are. Call /activate when a deferred decision is shown.",
        )


def _of_rewards(
    state: BanditState, status: Status, summary: Summary, config: BanditConfig
) -> Iterator[tuple[str, str]]:
    if summary.only_successes and config.feedback.on_silence == "ignore":
        yield (
            "only_successes",
            "Only successes are reported, and the decisions that hear nothing are ignored, so every arm looks "
            "perfect. Set feedback.on_silence to 0, or report the failures too.",
        )
    elif summary.unmatched_successes:
        yield (
            "earlier_successes",
            f"The figures and the model still include {summary.unmatched_successes:,} successes from when silence was "
            "ignored, without the failures that went with them, so arms look better than they are. They fade as "
            f"traffic comes. To drop them, with all else that was learned, PATCH /bandits/{state.name}?reset=true.",
        )
    recent = recent_rewards(state, status)
    many = max(_FEWEST_REWARDS, _SHARE_OF_REWARDS * recent.sent)
    if recent.late >= many and state.now - state.last_late < _NEWS_MS:
        yield (
            "late_rewards",
            f"{recent.late:,} of the last {recent.sent:,} rewards came after their window of "
            f"{config.feedback.window_seconds:g} seconds, and were refused. Raise feedback.window_seconds.",
        )
    if recent.clipped >= many:
        lowest, highest = config.reward_range
        yield (
            "clipped_rewards",
            f"{recent.clipped:,} of the last {recent.sent:,} rewards were outside [{lowest:g}, {highest:g}], and "
            "were clipped to it for learning. Rescale them, or widen reward_range, with ?retrain=true.",
        )


def _of_features(summary: Summary, config: BanditConfig) -> Iterator[tuple[str, str]]:
    if summary.ids:
        yield (
            "id_feature",
            f"An id that hardly ever repeats arrives in {', '.join(map(quoted, summary.ids))}. Nothing learned of one "
            "value helps with the next. Leave it out of the context, or send what it stands for, such as a segment.",
        )
    arm_features = [f"the arm feature {quoted(name)}" for name in summary.quoted_arm_numbers]
    if names := [*map(quoted, summary.quoted_numbers), *arm_features]:
        yield (
            "numbers_as_strings",
            f"Numbers arrive as strings in {', '.join(names)}, so each is a category of its own, with no order. "
            "Send them without quotes. If they are codes, such as postcodes, put a letter in front to say so.",
        )
    policy = POLICIES.get(config.policy.name)
    if summary.has_arm_features and policy and not policy.reads_arm_features:
        readers = " or ".join(name for name, each in POLICIES.items() if each.reads_arm_features)
        yield (
            "arm_features_ignored",
            f"The arms have features, which the policy {config.policy.name} ignores, so each new arm starts from "
            f"nothing. Use {readers}, or leave the features out.",
        )


def findings_of_metrics(
    summary: Summary, config: BanditConfig, catalogue: Catalogue, now: int
) -> Iterator[tuple[str, str]]:
    rules = {cap.of: "cap" for cap in config.caps if cap.of != SHOWINGS}
    budgets = {each.budget.of for each in catalogue.budgets.flights if each.starts <= now < each.ends}
    rules |= dict.fromkeys(budgets - {IMPRESSIONS, SHOWINGS}, "budget")
    is_overdue = summary.showings >= _SILENT_OUTCOMES or sum(summary.reported.values()) >= _OTHER_REWARDS
    spellings, faults = {name.casefold(): name for name in summary.reported}, list[str]()
    for name in sorted(rules.keys() - summary.reported.keys()):
        fault = f"A {rules[name]} counts {quoted(name)}, which no reward has reported"
        if meant := spellings.get(name.casefold()):
            faults.insert(0, f"{fault}, though {quoted(meant)} comes, and case matters.")
        elif is_overdue:
            faults.append(f"{fault}.")
    if faults:
        yield (
            "metric_never_reported",
            f"{' '.join(faults[:_NAMED_METRICS])} Such a limit is never reached. Unless the metric is that rare, "
            'correct the name in "of", or send it in the "metrics" of /reward.',
        )


def findings_of_caps(config: BanditConfig, catalogue: Catalogue) -> Iterator[tuple[str, str]]:
    known = {BY_ARM, BY_CAMPAIGN} if catalogue.has_campaigns else {BY_ARM}
    unknown = sorted(by for by in {cap.by for cap in config.caps} - known if not catalogue.features.has_feature(by))
    if unknown and len(catalogue):
        yield (
            "cap_covers_no_arm",
            f"A cap goes by {', '.join(map(quoted, unknown))}, which no listed arm has, so none of them is capped by "
            'it. Unless requests bring their own arms with that feature, correct the name in "by". Case matters.',
        )


def _of_rollout(summary: Summary, config: BanditConfig) -> Iterator[tuple[str, str]]:
    if summary.forced_share > 0.5 and 0 < config.rollout < 1:
        yield (
            "baseline_off_offer",
            f"In {summary.forced_share:.0%} of recent requests a rule kept the baseline off the offer, so the policy "
            f"decided them all, though the rollout is {100 * config.rollout:g}%. They do not count in the lift over "
            "the baseline. Check that arm's budget, dates and caps, or send a baseline that is on offer.",
        )


def _of_lift(summary: Summary, config: BanditConfig) -> Iterator[tuple[str, str]]:
    # Where arms have values or costs, the policy may rightly give up reward for worth.
    lift = (lift_in_own_units(summary.worth, config) if summary.worth else lift_of(summary.lifts, config)).baseline
    if lift.high is not None and lift.high < 0 and config.rollout:
        yield (
            "losing_to_baseline",
            f"{lift.verdict} A new bandit may, while it explores. If the chart does not show it catching up, lower "
            "the rollout, and check that it gets the features that the baseline goes by.",
        )


def _of_world(state: BanditState, summary: Summary, config: BanditConfig) -> Iterator[tuple[str, str]]:
    if summary.changed_at and state.now - summary.changed_at < _NEWS_MS:
        when = state.clock.as_datetime(summary.changed_at)
        remedy = "auto adapts by itself" if config.policy.name == "auto" else "reset the bandit if it does not recover"
        yield (
            "world_changed",
            f"The world changed at about {when:%H:%M} UTC: rewards stopped following what had been learned. Check "
            f"for a release that altered contexts or rewards. If the change is real, {remedy}.",
        )
