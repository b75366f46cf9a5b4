"""Plays steps against a world, has the model judge each, and shrinks a sequence that fails."""

import random
import time
from collections import Counter
from pprint import pformat
from unittest import mock

from banditd.engine.catalogue.in_flight import InFlight
from simulator.judge import Judge
from simulator.model.verdicts import Disagreement
from simulator.steps import WEIGHTS, Author

# Each wait is under an hour, so this many end within the week for which a unit must remember a reward's id.
STEPS_AN_EPISODE = 200
_MOST_MODELS = 6
_SECONDS_TO_SHRINK = 40
_REQUIRED_FIELDS = {"decide": set(), "reward": {"reward", "metrics", "unit", "decision_id"}, "record": {"unit", "arm"}}


class Episode:
    """The life of one bandit."""

    def __init__(self, world, setup):
        self.outcomes, self._world, self._judge = Counter(), world, Judge(setup)
        world.begin(setup)

    def play(self, step):
        self._take(self._world.play(step, self._judge.models))
        # An audit shows most of what the answers have left in doubt.
        if len(self._judge.models) > _MOST_MODELS:
            self._take(self._world.play({"do": "audit"}, self._judge.models))

    @property
    def is_too_doubtful(self):
        return len(self._judge.models) > _MOST_MODELS

    def finish(self):
        self._take(self._world.finish(self._judge.models))

    def _take(self, happenings):
        for happening in happenings:
            if isinstance(happening, str):
                self.outcomes[happening] += 1
            elif any(happening):
                self.outcomes.update(f"{kind}: {outcome}" for kind, outcome in self._judge.take(happening))


class SeededDice:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def chance(self, share):
        return self.random.random() < share


def written(seed, world):
    """The setup and the steps of this seed's episode."""
    dice = SeededDice(seed)
    author = Author(dice, in_process=world.is_in_process)
    weights = [WEIGHTS[kind] * dice.pick([0.2, 1, 1, 1.8]) for kind in world.kinds]
    return author.setup(), [author.step(kind) for kind in dice.random.choices(world.kinds, weights, k=STEPS_AN_EPISODE)]


# What a budget in a metric keeps back goes by the real clock, so no model could foresee it.
@mock.patch.object(InFlight, "estimate", lambda *_: (0.0, 0.0))
def play(world, setup, steps):
    """Returns how many steps were played, and a count of their outcomes."""
    episode, played = Episode(world, setup), 0
    for step in steps:
        if episode.is_too_doubtful:
            episode.outcomes["episode: cut short by doubt"] += 1
            break
        episode.play(step)
        played += 1
    episode.finish()
    return played, episode.outcomes


def failure_of(world, setup, steps):
    try:
        play(world, setup, steps)
    except Disagreement as disagreement:
        return str(disagreement)
    return None


def shrunk(world, setup, steps, failure, seconds=_SECONDS_TO_SHRINK):
    """The same kind of failure, from steps of which none, and no optional field of one, can be left out."""
    give_up = time.monotonic() + seconds

    def still_fails(fewer):
        nonlocal failure
        found = failure_of(world, setup, fewer) if time.monotonic() < give_up else None
        if is_same := found is not None and found.split(":")[:2] == failure.split(":")[:2]:
            failure = found
        return is_same

    size = len(steps)
    while size := size // 2:
        for start in reversed(range(0, len(steps), size)):
            if still_fails(fewer := steps[:start] + steps[start + size :]):
                steps = fewer
    while simpler := next(filter(still_fails, _simplifications(steps)), None):
        steps = simpler
    return steps, failure


def _simplifications(steps):
    for at, step in enumerate(steps):
        for replacement in _replacements(step):
            yield steps[:at] + replacement + steps[at + 1 :]


def _replacements(step):
    yield []
    if calls := step.get("calls"):
        yield calls
        for fewer in _simplifications(calls):
            if len(fewer) == len(calls) or (fewer and step["do"] in ("batch", "together")):
                yield [step | {"calls": fewer}]
    if "on" in step:
        yield [{name: value for name, value in step.items() if name != "on"}]
    if step["do"] in _REQUIRED_FIELDS:
        for optional in sorted(step["body"].keys() - _REQUIRED_FIELDS[step["do"]]):
            yield [step | {"body": {name: value for name, value in step["body"].items() if name != optional}}]


def run(world, steps, seed):
    """Plays episodes from this seed on. Yields the steps so far and the count of their outcomes, after each."""
    total, outcomes = 0, Counter()
    while total < steps:
        setup, own_steps = written(seed, world)
        try:
            played, own_outcomes = play(world, setup, own_steps)
        except Disagreement as disagreement:
            if world.has_stalled and failure_of(world, setup, own_steps) is None:
                outcomes["episode: agreed when played again after a stall"] += 1
                seed += 1
                continue
            fewest, failure = shrunk(world, setup, own_steps, str(disagreement))
            lines = "".join(f"    {step},\n" for step in fewest)
            story = f"setup = {pformat(setup, width=120, sort_dicts=False, compact=True)}\nsteps = [\n{lines}]"
            raise Disagreement(f"The episode of seed {seed} disagrees with the model.\n{story}\n{failure}") from None
        total, seed = total + played, seed + 1
        outcomes += own_outcomes
        yield total, outcomes
