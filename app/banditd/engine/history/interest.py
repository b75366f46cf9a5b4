"""What history says of each arm for one request: which deserve the shortlist, and the signals of those on offer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.likeness import Profile
from banditd.engine.catalogue.shortlist import highest
from banditd.engine.deciding.offer import Offer
from banditd.engine.history.kinds import kinds_of
from banditd.engine.history.recommender import Recommender
from banditd.features.flatten import Features

# The prior. The policy corrects each of these from outcomes, since it gets their signals one by one too.
_POPULARITY_SHARE, _LEAST_SHARE = 0.15, 0.2
_LIKENESS, _LIKENESS_TO_NAMED = 0.5, 3.0
_EACH_SHOWING, _MOST_SHOWINGS, _ALREADY_LIKED = -0.5, 6, -1.5
_LOWEST_PRIOR, _LEADING_ARMS = -6.0, 4
# Beside `similar_to`, the unit's likes and popularity together count this much.
_BESIDE_NAMED = 0.2
_LATEST_NEW, _OLDER_NEW, _GOOD_APPEAL = 200, 50, 0.3
_REASONS = 3


class Past(NamedTuple):
    """Of one unit."""

    liked: Sequence[str] = ()
    """Oldest first."""
    seen: Mapping[str, int] = {}


class _Listing(NamedTuple):
    """A catalogue, as a recommender sees it."""

    catalogue: Catalogue
    arms: np.ndarray  # int32 [rows]: the index of each in the recommender
    on_trial: np.ndarray  # Rows, in the order of listing.
    appealing: np.ndarray  # The rows of the new arms that earn well, the best first.


_listings: WeakKeyDictionary[Recommender, _Listing] = WeakKeyDictionary()


def listing_of(recommender: Recommender, catalogue: Catalogue) -> _Listing:
    if (listing := _listings.get(recommender)) is None or listing.catalogue is not catalogue:
        arms = recommender.find([str(item.sent) for item in catalogue.items])
        appeal = recommender.appeal[arms]
        appealing = np.flatnonzero(appeal > _GOOD_APPEAL)
        appealing = appealing[np.argsort(-appeal[appealing], kind="stable")[:_LATEST_NEW]]
        listing = _listings[recommender] = _Listing(
            catalogue, arms, np.flatnonzero(recommender.is_on_trial[arms]), appealing
        )
    return listing


class Interest:
    def __init__(
        self, recommender: Recommender, catalogue: Catalogue, past: Past, named: Sequence[str], context: Features
    ) -> None:
        """`named` is the request's `similar_to`."""
        self._recommender, self._catalogue, self._past = recommender, catalogue, past
        self._sources = [*past.liked, *named]
        self._emphasis = np.ones(len(self._sources), np.float32)
        self._popularity_share = _POPULARITY_SHARE * (_BESIDE_NAMED if named else 1)
        if named and past.liked:
            self._emphasis[: len(past.liked)] = _BESIDE_NAMED / len(past.liked)
        self._liked = recommender.find(self._sources)
        self._affinities = recommender.affinities(self._liked, self._emphasis)
        self._popularity = recommender.popularity(kinds_of(context))
        self.profile = Profile(catalogue, named or past.liked)
        self._likeness_weight = _LIKENESS_TO_NAMED if named else _LIKENESS
        self._penalties = {arm: _EACH_SHOWING * min(times, _MOST_SHOWINGS) for arm, times in past.seen.items()}
        self._penalties |= dict.fromkeys(past.liked, _ALREADY_LIKED)

    def _chances(self, arms: np.ndarray | slice) -> np.ndarray:
        popular = self._popularity[arms] * np.float32(self._popularity_share)
        return np.asarray(np.maximum(self._affinities[arms] + popular, popular * np.float32(_LEAST_SHARE)))

    def picks(self, eligible: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
        """Up to `count` rows for a shortlist: the likeliest to be liked, and a few new ones. `eligible` is a mask."""
        listing, rows, few = listing_of(self._recommender, self._catalogue), self._catalogue.rows, count // 10
        values = self._chances(slice(None)).take(listing.arms) * eligible
        known = {rows[arm]: penalty for arm, penalty in self._penalties.items() if arm in rows}
        values[list(known)] *= np.exp(list(known.values()))
        tried = listing.on_trial
        if (older := len(tried) - _LATEST_NEW) > 0:
            tried = np.append(tried[older:], tried[rng.integers(older, size=min(older, _OLDER_NEW))])
        tried = tried[eligible[tried]]
        tried = tried[np.argsort(-self._recommender.hopes(listing.arms[tried], rng))]
        new = [
            [row for row in each.tolist() if row not in known][: max(few, count > 1)]
            for each in (tried, listing.appealing[eligible[listing.appealing]])
        ]
        likeliest = highest(values, count)
        # An arm that nobody has liked is no better a pick than any other.
        likeliest = likeliest[values[likeliest] > 1.01 * self._popularity_share * self._recommender.least]
        return list(dict.fromkeys([*new[0], *new[1], *likeliest.tolist()]))[:count]

    def described(self, offer: Offer, rng: np.random.Generator, *, explains: bool) -> Offer:
        """The offer with its signals, and the arm that is on trial."""
        recommender, past, ids = self._recommender, self._past, offer.ids
        arms, likeness, liked = recommender.find(ids), self.profile.likeness(ids), set(past.liked)
        prior = np.log(self._chances(arms)) + self._likeness_weight * likeness
        prior -= np.sort(prior)[-_LEADING_ARMS:].mean()
        # What a new arm earns from everyone says little of how like the named arms it is.
        if len(self._sources) == len(past.liked):
            prior = np.maximum(prior, np.log(recommender.appeal[arms].clip(1e-9, 1)))
        signals = (
            prior.clip(_LOWEST_PRIOR) + [self._penalties.get(arm, 0.0) for arm in ids],
            np.log(self._affinities[arms].clip(0) + recommender.least),
            np.log(self._popularity[arms]),
            likeness,
            [min(past.seen.get(arm, 0), _MOST_SHOWINGS) for arm in ids],
            [arm in liked for arm in ids],
        )
        offer = replace(offer, signals=np.array(signals, np.float64).T.round(2))
        if tried := [at for at in np.flatnonzero(recommender.is_on_trial[arms]) if ids[at] not in self._penalties]:
            offer.trial = ids[tried[recommender.hopes(arms[tried], rng).argmax()]]
        if explains:
            offer.reasons = self._reasons(ids, arms)
        return offer

    def _reasons(self, ids: Sequence[str], arms: np.ndarray) -> dict[str, list[str]]:
        """The likes that add most to each arm's affinity."""
        added = self._recommender.contributions(self._liked, arms) * self._emphasis[:, None]
        reasons = {
            arm: [self._sources[at] for at in np.argsort(-own, kind="stable")[:_REASONS] if own[at] > own.max() / 4 > 0]
            for arm, own in zip(ids, added.T, strict=True)
        }
        return {arm: list(dict.fromkeys(own)) for arm, own in reasons.items() if own}
