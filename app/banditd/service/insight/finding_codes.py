"""Every code that a finding can have. `Finding` takes no other, and the reference lists them from here."""

from typing import NamedTuple


class FindingCode(NamedTuple):
    meaning: str
    shows: str
    """When it appears, and when it goes unless that is plain."""
    remedy: str


FINDING_CODES = {
    "guardrail_breached": FindingCode(
        "A metric is proven to have passed its guardrail.",
        "The bandit is stopped, or a guardrail's whole interval is beyond its limit.",
        "Remove the cause. If the bandit has stopped, then resume it.",
    ),
    "requests_refused": FindingCode(
        "Requests to `/decide` get an error, and so no arm.",
        "At least 3 requests, and about 5% of the latest, were refused. It clears when enough succeed, or after an "
        "hour without a refusal.",
        "The message names the commonest error. Send a `baseline` while the rollout is below 1 or stopped, and keep "
        "an arm on offer.",
    ),
    "only_successes": FindingCode(
        "You send only successes, and silence is ignored, so every arm looks perfect.",
        "8 successes have come with no failure, or 3 once 20 decisions have expired. After any failure it takes 200 "
        "successes in a row. At least 20 decisions, and one for every four successes, must have had no reward.",
        "Set `feedback.on_silence` to 0, or send the zeros too.",
    ),
    "earlier_successes": FindingCode(
        "The figures still hold successes from when silence was ignored, without their failures.",
        "`on_silence` was set after only successes had come. It clears when they are under 5% of the rewarded "
        "outcomes.",
        "Let them fade, or reset the bandit.",
    ),
    "no_rewards": FindingCode(
        "No reward has ever arrived.",
        "1,000 outcomes have closed in silence.",
        "Check that `/reward` is called, and what it answers.",
    ),
    "rewards_stopped": FindingCode(
        "Rewards used to arrive, and no longer do.",
        "At least 500 decisions made since the last reward have closed, and 20 rewards were to be expected of them.",
        "Check that `/reward` is still called, and what it answers.",
    ),
    "never_activated": FindingCode(
        "Deferred decisions count only when they get a reward, so the arms look better than they are.",
        "`on_silence` is a number. Since the last activation, 20 deferred slots have counted and 20 have gone unseen.",
        "Call `/activate` when a deferred decision is shown.",
    ),
    "late_rewards": FindingCode(
        "Rewards come after their window, and are refused.",
        "At least 3, and 5%, of the last few hundred rewards were late. It clears when the window is changed, the "
        "share falls, or a day passes without one.",
        "Raise `feedback.window_seconds`.",
    ),
    "clipped_rewards": FindingCode(
        "Rewards lie outside `reward_range`, and are clipped for learning.",
        "At least 3, and 5%, of the last few hundred rewards were outside it.",
        "Rescale them, or widen the range with `?retrain=true`.",
    ),
    "id_feature": FindingCode(
        "A feature hardly ever repeats, so nothing can be learned from it.",
        "A string, or a number with a name such as `user_id`, has come 100 times, and at most 1% of its values "
        "repeated one of the last 256. It clears when its values repeat, or 100 requests lack it.",
        "Leave it out, or send what it stands for, such as a segment.",
    ),
    "numbers_as_strings": FindingCode(
        "Numbers come in quotes, and are read as unrelated categories.",
        "A feature was a number in quotes 30 times in a row, with fractions or more than 12 different values. Names "
        "such as `store_id` are exempt. It clears when another kind of string comes, or 100 requests lack one.",
        "Drop the quotes. If they are codes, put a letter in front.",
    ),
    "arm_features_ignored": FindingCode(
        "The policy does not read the arms' features.",
        "Arms have features, and the policy is not `auto`. It clears when 50 requests lack them.",
        "Use `auto`, or leave the features out.",
    ),
    "budget_spent": FindingCode(
        "A budget has run out, so its arms are off the offer.",
        "An arm or a campaign is within its dates, and has spent its budget for the present period.",
        "Raise the limit, or remove or pause the arm.",
    ),
    "unknown_campaign": FindingCode(
        "An arm names a campaign that is not listed, so no campaign's budget or dates hold for it.",
        "The bandit lists at least one campaign, and an arm names another.",
        "Correct the spelling, or add the campaign.",
    ),
    "metric_never_reported": FindingCode(
        "A budget or a cap counts a metric that never comes, so it limits nothing.",
        "The metric has not come after 1,000 settled showings, or 200 values of other metrics. It shows at once if a "
        "name comes that differs only in case.",
        "Correct its `of`, or send the metric. `USD` is not `usd`.",
    ),
    "cap_covers_no_arm": FindingCode(
        "A cap limits none of the listed arms.",
        "The bandit lists arms, and none has the feature or campaign that a cap's `by` names.",
        "Correct its `by`, unless requests bring their own arms with that feature.",
    ),
    "share_unmet": FindingCode(
        "An arm does not get its `min_share`, or passes its `max_share`.",
        "Over at least 500 recent offers, it misses by more than two points and more than chance explains.",
        "Offer more arms with it, or loosen the share.",
    ),
    "baseline_off_offer": FindingCode(
        "Rules mostly keep the baseline off the offer, so the policy gets far more traffic than the rollout says.",
        "The rollout is between 0 and 1, and over half of the last 50 to 200 requests could not have their baseline.",
        "Check that arm's budget, dates and caps, or send another baseline.",
    ),
    "losing_to_baseline": FindingCode(
        "The policy earns less than the baseline.",
        "The rollout is above 0, and the lift's whole interval is below 0. Where arms have values or costs, it goes "
        "by the lift in worth.",
        "Give a new bandit time. Otherwise lower the rollout, and send it the features that the baseline goes by.",
    ),
    "world_changed": FindingCode(
        "Rewards have stopped following what was learned.",
        "The recent mean reward, measured from the bottom of `reward_range`, falls by 30% and by more than chance "
        "explains. Under `auto`, it also shows when rewards stop matching predictions. It clears after 2,000 outcomes "
        "or a day.",
        "Look for a release that altered contexts or rewards. `auto` adapts to a real change by itself. Reset another "
        "policy if it does not recover.",
    ),
    "learner_behind": FindingCode(
        "Decisions come from an old model.",
        "A log entry has been unread for 10 seconds, or `learner_error` is set.",
        "Read `learner_error`. Check that a learner runs and has enough CPU.",
    ),
    "store_full": FindingCode(
        "Decisions go unlogged, and rewards are refused.",
        "The store has no room.",
        "Free some disk space for SQLite, or give Redis more memory.",
    ),
    "clock_stepped": FindingCode(
        "The store's clock stepped back. If it had first jumped ahead, some windows closed early.",
        "The log's time is 10 seconds or more ahead of the clock. It clears after a day, or when the clock catches up.",
        "Check the time service of the store's machine.",
    ),
}
