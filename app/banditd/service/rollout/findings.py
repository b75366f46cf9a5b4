"""The finding of a stop or a breach."""

from collections.abc import Iterator

from banditd.records.config import BanditConfig
from banditd.service.rollout.readings import States


def findings_of_guardrails(name: str, config: BanditConfig, states: States) -> Iterator[tuple[str, str]]:
    if config.stopped:
        yield (
            "guardrail_breached",
            f"A guardrail stopped this bandit, so every request gets its baseline. {config.stopped.reason} "
            f"Remove the cause, then POST /bandits/{name}/resume.",
        )
    elif breaches := [own.verdict for own in states.values() if own.state == "breached"]:
        held = ", and the ramp waits" * config.ramping
        yield (
            "guardrail_breached",
            f"{' '.join(breaches)} The bandit has not been stopped{held}. Lower the rollout, or remove the cause.",
        )
