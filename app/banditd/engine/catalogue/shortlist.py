"""From many eligible arms to a few: the most promising for a context, some of the newest, and some at random.

Predicting for every arm would take a second. But in a policy's rough scores the parts of an arm add up, so it is asked
about each level of the catalogue's features, as if that were an arm, and an arm's score is the sum of its levels'.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.likeness import Profile
from banditd.engine.model.model import Model
from banditd.features.flatten import NO_FEATURES, Features
from banditd.features.jit import kernel
from banditd.features.tokens import packed_tokens
from banditd.policies.base import NEW_ARM, Offers

DEFAULT_SIZE = 40
_RANDOM_SHARE, _NEWEST_SHARE, _NEWEST_ARMS = 0.1, 0.1, 256
# Each request scores the rare features of this many arms anew, which is how a title's words come to count.
_RESCORED_ARMS = 6
_MOST_TRACKED = 1024


class _Probes(NamedTuple):
    """What is encoded once for a model and a catalogue."""

    catalogue: Catalogue
    version: int
    levels: Offers
    tracked_rows: np.ndarray  # In the catalogue, of the arms that have weights of their own.
    arm_rows: np.ndarray  # int32 [1, 1 + tracked]: NEW_ARM, then theirs in the model


_probes: WeakKeyDictionary[Model, _Probes] = WeakKeyDictionary()


def shortlist(
    catalogue: Catalogue,
    eligible: np.ndarray,
    size: int,
    context: Features,
    model: Model,
    rng: np.random.Generator,
    profile: Profile | None = None,
) -> list[int]:
    """`size` of the `eligible` rows, which are more. The promising come first. `profile` is of the unit's likes."""
    randoms, newest = max(round(_RANDOM_SHARE * size), 1), int(_NEWEST_SHARE * size)
    worth, count = _rough_worth(catalogue, eligible, context, model, rng, profile), size - randoms - newest
    best = highest(worth.astype(np.float32, copy=False), count)
    if (near := _nearest(catalogue, eligible, context, profile, count // 2)) is not None:
        best = np.array(list(dict.fromkeys([*near, *best]))[:count], np.int64)
    # At least one is drawn from all the others, so every eligible arm has a chance.
    drawn = rng.choice(len(eligible), min(size, len(eligible)), replace=False)
    latest = len(eligible) - 1 - rng.integers(min(_NEWEST_ARMS, len(eligible)), size=newest)
    picked = dict.fromkeys(np.concatenate([best, latest, drawn]).tolist())
    return eligible[list(picked)[:size]].tolist()  # type: ignore[no-any-return]


def for_trial(catalogue: Catalogue, eligible: np.ndarray, model: Model, rng: np.random.Generator) -> list[int]:
    """One of the newest rows, or none if the one drawn has had its trial.

    Each doubling of the distance from the newest is as likely, so a few new arms are soon tried, and many in the end.
    """
    row = int(eligible[-int((min(_NEWEST_ARMS, len(eligible)) + 1) ** rng.random())])
    (arm_row,) = model.arms.find((str(catalogue.items[row].sent),))
    return [row] if model.policy.needs_trial(arm_row) else []


def _nearest(
    catalogue: Catalogue, eligible: np.ndarray, context: Features, profile: Profile | None, count: int
) -> np.ndarray | None:
    """The places of the arms whose vectors are closest to the context's, or else to those of the unit's likes."""
    if not (vectors := catalogue.features.vectors):
        return None
    if (query := vectors.query_in(context)) is None and profile:
        query = profile.vector
    return None if query is None else highest((vectors.of_arms @ query).take(eligible), count)


def prepare(catalogue: Catalogue) -> None:
    """Finds the catalogue's levels, and loads the kernel that reads them."""
    none = np.zeros(0, np.float32)
    _summed(np.zeros(0, np.int64), none, catalogue.features.levels.of_arms, none, 1)
    highest(none, 1)
    Profile(catalogue, ())


def probe(catalogue: Catalogue, context: Features, model: Model) -> None:
    """Does the part of a shortlist that the model keeps for later ones."""
    levels, encoded = _probes_for(catalogue, model).levels, model.context_encoder.encode([context])
    model.policy.rough_scores(levels._replace(context=encoded, raw_contexts=[context]), np.random.default_rng(0))


def _rough_worth(
    catalogue: Catalogue,
    eligible: np.ndarray,
    context: Features,
    model: Model,
    rng: np.random.Generator,
    profile: Profile | None,
) -> np.ndarray:
    policy, probes, encoded = model.policy, _probes_for(catalogue, model), model.context_encoder.encode([context])
    (by_id,), _ = policy.rough_scores(Offers(encoded, probes.arm_rows, None, [context]), rng)
    own = np.full(len(catalogue.items), by_id[0], np.float32)
    own[probes.tracked_rows] = by_id[1:]
    weights, of_arms = np.zeros(1, np.float32), np.zeros((len(own), 0), np.int16)
    if policy.reads_arm_features:
        (scores,), (errors,) = policy.rough_scores(probes.levels._replace(context=encoded, raw_contexts=[context]), rng)
        # Each weight is drawn from what is known of it, so that levels that have seldom been shown get their turn.
        spread = np.sqrt((errors**2 - errors[0] ** 2).clip(0))
        weights = (scores - scores[0] + spread * rng.standard_normal(len(scores))).astype(np.float32)
        _rescore_rare_features(catalogue, model, rng)
        own, of_arms = own + catalogue.rare_scores, catalogue.features.levels.of_arms
    if profile:
        weights, of_arms = (
            weights + np.float32(profile.weight) * profile.level_weights,
            catalogue.features.levels.of_arms,
        )
    scores = _summed(eligible, own, of_arms, weights, 2 * int(rng.integers(1 << 30)) + 1)
    if not catalogue.priced:
        return scores
    value, cost = catalogue.prices if len(eligible) == len(own) else catalogue.prices.take(eligible, axis=1)
    worth: np.ndarray = value * model.as_rewards(policy.from_rough_scores(scores)) - cost
    return worth


def _probes_for(catalogue: Catalogue, model: Model) -> _Probes:
    probes = _probes.get(model)
    if probes is None or probes.catalogue is not catalogue or probes.version != model.version:
        latest = list(model.arms.ids_by_row().items())[-_MOST_TRACKED:]
        tracked = {arm_row: catalogue.rows[id] for arm_row, id in latest if id in catalogue.rows}
        rows, arm_rows = np.array(list(tracked.values()), np.int64), np.array([[NEW_ARM, *tracked]], np.int32)
        levels = _as_arms(catalogue.features.levels.features, model)
        probes = _probes[model] = _Probes(catalogue, model.version, levels, rows, arm_rows)
    return probes


def _as_arms(features: list[Features], model: Model) -> Offers:
    """New arms with these features, in an empty context."""
    context, arms = model.context_encoder.encode([NO_FEATURES]), np.full((1, len(features)), NEW_ARM, np.int32)
    return Offers(context, arms, model.arm_encoder.encode(features), [NO_FEATURES], packed_tokens(features))


def _rescore_rare_features(catalogue: Catalogue, model: Model, rng: np.random.Generator) -> None:
    rows = rng.integers(len(catalogue.items), size=_RESCORED_ARMS).tolist()
    rare = [catalogue.features.rare(catalogue.describe(str(catalogue.items[row].sent)).features) for row in rows]
    if any(features.keys for features in rare):
        (scores,), _ = model.policy.rough_scores(_as_arms([NO_FEATURES, *rare], model), rng)
        catalogue.rare_scores[rows] = scores[1:] - scores[0]


@kernel
def _summed(rows: np.ndarray, own: np.ndarray, of_arms: np.ndarray, weights: np.ndarray, shuffle: int) -> np.ndarray:
    """A tiny part that depends on `shuffle` breaks ties differently each time."""
    scores = np.empty(len(rows), np.float32)
    for at, row in enumerate(rows):
        score = np.float32((row * shuffle >> 8) & 0xFFFF) * np.float32(1e-8) + own[row]
        for place in range(of_arms.shape[1]):
            score += weights[np.uint16(of_arms[row, place])]
        scores[at] = score
    return scores


@kernel
def highest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, the highest first. One pass, in which few values get past the first comparison."""
    places, kept = np.arange(count), np.full(count + 1, -np.inf, np.float32)
    for place, value in enumerate(values):
        if value > kept[max(count - 1, 0)] and count:
            at = count - 1
            while at and kept[at - 1] < value:
                kept[at], places[at] = kept[at - 1], places[at - 1]
                at -= 1
            kept[at], places[at] = value, place
    return places
