"""Real data: the packaged sample of Covertype."""

from banditd.offline.demo.traffic import Scenario, Visit
from banditd.offline.streams.covertype import ARMS, covertype_sample

# The commonest class: the best that a caller could do without a context.
_BASELINE = "lodgepole"
BANDIT, CONFIG = "forest", {"arms": ARMS, "rollout": 0.8}


def forest() -> Scenario:
    reader = covertype_sample().open(seed=0)

    def visits(count: int) -> list[Visit]:
        rounds = reader.take(count)
        return [
            Visit(context, {arm: {"reward": float(payoff)} for arm, payoff in zip(ARMS, payoffs, strict=True)})
            for context, payoffs in zip(rounds.contexts, rounds.rewards, strict=True)
        ]

    story = f"The bandit forest learns which tree covers a patch of land; its baseline always says {_BASELINE}."
    return Scenario(BANDIT, CONFIG, _BASELINE, story, visits)
