"""What history says of each arm for one request: which deserve the shortlist, and the signals of those on offer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.likeness import Profile
from banditd.engine.catalogue.shortlist import highest
from banditd.engine.deciding.offer import TRIAL_SHARE, Offer
from banditd.engine.history.kinds import kinds_of
from banditd.engine.history.recommender import Recommender
from banditd.features.flatten import Features

# The prior. The policy corrects each of these from outcomes, since it gets their signals one by one too.
_POPULARITY_SHARE, _LEAST_SHARE = 0.15, 0.2
_LIKENESS, _LIKENESS_TO_NAMED, _CHANCE_OF_A_TWIN = 0.3, 3.0, 0.02
# An arm that was seen and not liked counts against its neighbours, by this share of the chance that it had.
_PASSED_OVER = 0.7
# Where likes only echo what was shown, an arm's appeal leads the prior, and its likes keep this share of their say.
_APPEAL_SLOPE, _ECHO_SHARE, _LOWEST_ECHO = 1.7, 0.1, -3.0
_EACH_SHOWING, _MOST_SHOWINGS, _ALREADY_LIKED = -0.5, 6, -1.5
_LOWEST_PRIOR, _LEADING_ARMS = -6.0, 4
# Beside `similar_to`, the unit's likes and popularity together count this much.
_BESIDE_NAMED = 0.2
_LATEST_NEW, _OLDER_NEW, _GOOD_APPEAL, _MOST_APPEALING = 50, 200, 0.3, 200
# Of each slot. It is large only while the bandit knows of few likes for each arm on trial.
_MOST_TRIAL_SHARE, _MOST_TRIED_AT_ONCE = 0.9, 2000
# An arm that was listed before the imported likes, and has none of them, has less hope than one that came since.
_OVERLOOKED_HOPE, _OVERLOOKED_SHARE = 0.1, 0.01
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
    trial_share: float
    last_established: int  # A row.
    appealing: np.ndarray  # The rows of the new arms that earn well, the best first.


_listings: WeakKeyDictionary[Recommender, _Listing] = WeakKeyDictionary()


def listing_of(recommender: Recommender, catalogue: Catalogue) -> _Listing:
    if (listing := _listings.get(recommender)) is None or listing.catalogue is not catalogue:
        arms = recommender.find([str(item.sent) for item in catalogue.items])
        appeal = recommender.appeal[arms]
        appealing = np.flatnonzero(appeal > _GOOD_APPEAL)
        appealing = appealing[np.argsort(-appeal[appealing], kind="stable")[:_MOST_APPEALING]]
        on_trial = np.flatnonzero(recommender.is_on_trial[arms])
        tried = min(len(on_trial), _MOST_TRIED_AT_ONCE)
        share = max(round(_MOST_TRIAL_SHARE * (tried / (tried + recommender.likes + 1)) ** 2, 1), TRIAL_SHARE)
        last_established = int(np.flatnonzero(appeal == 0).max(initial=-1))
        listing = _listings[recommender] = _Listing(catalogue, arms, on_trial, share, last_established, appealing)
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
        passed = np.sort(recommender.find(past.seen.keys() - self._sources))
        against = np.full(len(passed), -_PASSED_OVER * recommender.rate * (not named), np.float32)
        self._affinities = recommender.affinities(np.append(self._liked, passed), np.append(self._emphasis, against))
        self._popularity = recommender.popularity(kinds_of(context))
        self._is_named = bool(named)
        self.profile = Profile(catalogue, named or past.liked, _LIKENESS_TO_NAMED if named else _LIKENESS)
        self._penalties = {arm: _EACH_SHOWING * min(times, _MOST_SHOWINGS) for arm, times in past.seen.items()}
        self._penalties |= dict.fromkeys(past.liked, _ALREADY_LIKED)

    def _chances(self, arms: np.ndarray | slice) -> np.ndarray:
        popular = self._popularity[arms] * np.float32(self._popularity_share)
        return np.asarray(np.maximum(self._affinities[arms] + popular, popular * np.float32(_LEAST_SHARE)))

    def _hopes(self, arms: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        is_overlooked = rows < listing_of(self._recommender, self._catalogue).last_established
        return np.asarray(self._recommender.hopes(arms, rng) * np.where(is_overlooked, _OVERLOOKED_HOPE, 1))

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
        tried = tried[np.argsort(-self._hopes(listing.arms[tried], tried, rng))]
        # The last place stands for an arm that nobody has liked, so it tells of the likes as a whole.
        many = 0 if self._is_named else few + int(0.8 * count * self._recommender.echo[-1])
        new = [
            [row for row in each.tolist() if row not in known][: max(most, count > 1)]
            for each, most in ((tried, few), (listing.appealing[eligible[listing.appealing]], many))
        ]
        likeliest = highest(values, count)
        # An arm that nobody has liked is no better a pick than any other.
        likeliest = likeliest[values[likeliest] > 1.01 * self._popularity_share * self._recommender.least]
        if self._is_named:  # Best-sellers leave room for arms with similar features.
            is_related = self._affinities[listing.arms[likeliest]] > 0
            likeliest = likeliest[is_related | (np.arange(len(likeliest)) < few)]
        return list(dict.fromkeys([*new[0], *new[1], *likeliest.tolist()]))[:count]

    def described(self, offer: Offer, rng: np.random.Generator, *, explains: bool) -> Offer:
        """The offer with its signals, and the arm that is on trial."""
        recommender, past, ids = self._recommender, self._past, offer.ids
        arms, likeness, liked = recommender.find(ids), self.profile.likeness(ids), set(past.liked)
        prior = self._prior(arms, likeness)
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
            rows = np.array([self._catalogue.rows.get(ids[at], len(self._catalogue.items)) for at in tried])
            hopes = self._hopes(arms[tried], rows, rng) * np.exp(self.profile.weight * likeness[tried])
            listing, best = listing_of(recommender, self._catalogue), hopes.argmax()
            offer.trial = ids[tried[best]]
            offer.trial_share = _OVERLOOKED_SHARE if rows[best] < listing.last_established else listing.trial_share
        if explains:
            offer.reasons = self._reasons(ids, arms)
        return offer

    def _prior(self, arms: np.ndarray, likeness: np.ndarray) -> np.ndarray:
        """Log-odds, against those of the leading arms."""
        recommender, chances = self._recommender, self._chances(arms)
        if self._is_named:
            chances = chances + _CHANCE_OF_A_TWIN * likeness.clip(0) ** 2
        prior = np.log(chances) + self.profile.weight * likeness
        prior -= np.sort(prior)[-_LEADING_ARMS:].mean()
        # What a new arm earns from everyone says little of how like the named arms it is.
        if self._is_named:
            return np.asarray(prior)
        appeal, echo = np.log(recommender.appeal[arms].clip(1e-9)), recommender.echo[arms]
        by_appeal = _APPEAL_SLOPE * (appeal + recommender.doubt[arms]) + _ECHO_SHARE * prior.clip(_LOWEST_ECHO)
        return np.asarray((1 - echo) * np.maximum(prior, appeal) + echo * by_appeal)

    def _reasons(self, ids: Sequence[str], arms: np.ndarray) -> dict[str, list[str]]:
        """The likes that add most to each arm's affinity. One that adds little, beside the strongest, is no reason."""
        added = self._recommender.contributions(self._liked, arms) * self._emphasis[:, None]
        added *= added >= np.maximum(added.max(axis=0, initial=0) / 4, added.max(initial=0) / 10)
        reasons = {
            arm: [self._sources[at] for at in np.argsort(-own, kind="stable")[:_REASONS] if own[at] > 0]
            for arm, own in zip(ids, added.T, strict=True)
        }
        return {arm: list(dict.fromkeys(own)) for arm, own in reasons.items() if own}
