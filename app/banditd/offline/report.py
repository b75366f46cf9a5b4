"""The report on a log file."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from banditd.engine.report.answer import answer
from banditd.engine.report.levels import Levels, name_of
from banditd.engine.report.observations import Observation, Observations
from banditd.engine.report.tally import Tally
from banditd.features.flatten import Features, flatten
from banditd.offline.logs.base import Log, id_of
from banditd.offline.tables.batch import folded
from banditd.records.logged import LoggedArm, LoggedOutcome
from banditd.records.objective import MAX_METRICS, PLAIN
from banditd.records.report import Question, Report

_MOST_BYTES = 256 << 20
_SAMPLE, _BATCH = 2000, 4096


def report_on(log: Log, question: Question) -> Report:
    """The log must have passed its survey."""
    levels = Levels(fewest_to_name=1)
    contexts, metrics, earliest = _sampled(log, question)
    # A file may be sorted, so its segments are set from a sample of the whole. The feature asked for comes first.
    of_asked = []
    question = _spelled_as_in({name_of(key[:-1]) for context in contexts for key in context.keys}, question)
    for context in contexts:
        asked = [at for at, key in enumerate(context.keys) if name_of(key[:-1]) == question.by]
        of_asked.append(Features([context.keys[at] for at in asked], [context.values[at] for at in asked]))
    levels.of(of_asked + contexts)
    sampled_features = len(levels.features)
    tally = _tallied(log, question.since, levels, metrics)
    if len(levels.features) > sampled_features:  # The rows before a rare feature must count as missing it.
        tally = _tallied(log, question.since, levels, metrics)
    question = _spelled_as_in({feature.name for feature in levels.features}, question)
    return answer(tally, question._replace(since=None), lambda _: earliest)


def _spelled_as_in(features: set[str], question: Question) -> Question:
    alike = [name for name in features if folded(name) == folded(question.by or "")]
    return question._replace(by=alike[0]) if question.by and len(alike) == 1 else question


def _tallied(log: Log, since: int | None, levels: Levels, metrics: list[str]) -> Tally:
    tally = Tally(_MOST_BYTES)
    tally.levels = levels
    tally.keep_metrics(metrics)
    observations = map(_observation, _outcomes(log, since))
    while batch := list(islice(observations, _BATCH)):
        tally.add(Observations.of(batch))
    return tally


def _outcomes(log: Log, since: int | None) -> Iterator[LoggedOutcome]:
    for line, outcome, _ in log.rows():
        if since is not None and outcome.time is None:
            raise log.fault(line, "the row has no time, so --since cannot be used")
        if since is None or (outcome.time and 1000 * _in_utc(outcome.time).timestamp() >= since):
            yield outcome


def _sampled(log: Log, question: Question) -> tuple[list[Features], list[str], datetime | None]:
    """Contexts drawn evenly from the log, in random order, with its metrics and its earliest time."""
    rng, sample, earliest = random.Random(0), [], None
    metrics: dict[str, None] = {}
    for seen, outcome in enumerate(_outcomes(log, question.since)):
        if seen < _SAMPLE:
            sample.append(outcome.context)
        elif (place := rng.randrange(seen + 1)) < _SAMPLE:
            sample[place] = outcome.context
        for name in outcome.metrics or ():
            if len(metrics) < MAX_METRICS or name == question.metric:
                metrics[name] = None
        if outcome.time:
            earliest = min(earliest or _in_utc(outcome.time), _in_utc(outcome.time))
    rng.shuffle(sample)
    return list(map(flatten, sample)), list(metrics), earliest


def _in_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=time.tzinfo or UTC)


def _observation(outcome: LoggedOutcome) -> Observation:
    offered, worth, is_shortlist = tuple(str(id_of(arm)) for arm in outcome.arms), None, False
    if isinstance(arm := outcome.arms[offered.index(str(outcome.arm))], LoggedArm):
        is_shortlist = arm.features_id is not None
        if arm.value is not None or arm.cost is not None:
            worth = (1.0 if arm.value is None else arm.value) * outcome.reward - (arm.cost or 0.0)
    return Observation(
        time=0,
        context=flatten(outcome.context),
        offered=offered,
        arm=str(outcome.arm),
        propensity=None if outcome.slot else outcome.drawn_propensity,
        least_probability=min(outcome.probabilities) if outcome.probabilities else None,
        reward=outcome.reward,
        metrics={PLAIN: outcome.reward} if outcome.metrics is None else outcome.metrics,
        worth=worth,
        is_shortlist=is_shortlist,
        unit=outcome.unit,
    )
