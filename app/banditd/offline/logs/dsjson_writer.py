"""Writes DSJSON. Each slot gets a line of its own, so `vw --cb_explore_adf --dsjson` trains on any export."""

from collections.abc import Iterable
from io import BufferedIOBase
from typing import Any

import msgspec

from banditd.offline.logs.base import id_of
from banditd.offline.logs.dsjson_features import action_for, arms_of, context_of, namespace_for
from banditd.offline.logs.dsjson_line import VERSION, Extension
from banditd.records.logged import LoggedOutcome


def write(outcomes: Iterable[LoggedOutcome], file: BufferedIOBase) -> None:
    file.writelines(msgspec.json.encode(_line(outcome)) + b"\n" for outcome in outcomes)


def _line(outcome: LoggedOutcome) -> dict[str, Any]:
    chosen = [str(id_of(arm)) for arm in outcome.arms].index(str(outcome.arm))
    ranking, chances = [chosen], [] if outcome.propensity is None else [outcome.propensity]
    if chances and outcome.probabilities:
        ranking += [at for at in range(len(outcome.arms)) if at != chosen]
        chances += [outcome.probabilities[at] for at in ranking[1:]]
    shared, actions = namespace_for(outcome.context), list(map(action_for, outcome.arms))
    own = Extension(outcome.format, outcome.slot, outcome.model_version, outcome.source, outcome.baseline)
    own.origin, own.unit, own.metrics = outcome.origin, outcome.unit, outcome.metrics
    own.rollout, own.forced, own.repeat = outcome.rollout, outcome.forced, outcome.repeat
    if context_of(shared) != outcome.context:
        own.context = outcome.context
    if arms_of(actions) != outcome.arms:
        own.arms = outcome.arms
    fields = {
        "_label_cost": 0.0 - outcome.reward,
        "_label_probability": outcome.propensity,
        "_label_Action": chosen + 1,
        "_labelIndex": chosen,
        "Timestamp": outcome.time,
        "Version": str(VERSION),
        "EventId": outcome.id,
        "a": [at + 1 for at in ranking],
        "c": shared | {"_multi": actions},
        "p": chances,
        "_banditd": own,
    }
    return {name: value for name, value in fields.items() if value is not None}
