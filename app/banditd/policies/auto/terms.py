"""The terms whose weights add up to an arm's log-odds in `LogisticModels`.

A term is known by a hash. It belongs to a group, such as all the pairs of an arm and a country, whose weights share
one prior. Shared terms move all arms alike, and the others set them apart.
"""

import math
from typing import NamedTuple

import numpy as np

from banditd.features.jit import kernel, lean_kernel
from banditd.features.tokens import CATEGORY, CROSS, ELEMENT, WORD, Tokens
from banditd.policies.auto.logistic_recipe import USUAL_DOUBLINGS, YOUNG_AGE

INTERCEPT, SHARED, FIRST_ARM, LATER_ARM, ARM_FEATURE, PAIR, SWING, SLOT, WORD_PAIR = range(9)
"""The roles of groups. An arm that came after the start has a prior of its own, since it often comes for a reason.
The swing is how far all arms have moved together since the start."""
ROLES = 9
GROUPS = ROLES * 1021
"""A group's number modulo `ROLES` is its role."""
NO_PARENT = -1
BLOCK = -1
"""In place of a group, it marks the head of a block: an arm's own terms, or its pairs with one token of the context.

Arms and tokens recur, so a block is spelled out once, at the value 1, and its sums are kept. The head's value is the
token's, its parent is the block's place among those kept, and its key is how many terms follow: 0 for a known block.
"""
NO_BLOCKS = np.zeros(0, np.int64)
_PLACES_A_SPOT = 4
_MOST_PAIRS = 512
_SHORTEST_EMBEDDING = 8


class Terms(NamedTuple):
    """A row of shared terms for each request, and then a row for each of its arms."""

    starts: np.ndarray  # int64 [n * (1 + k) + 1]
    keys: np.ndarray  # int64
    groups: np.ndarray  # int32
    values: np.ndarray  # float32
    parents: np.ndarray  # int32: where a term comes from a category of the context, that category's shared term


def terms_of(context: Tokens, arm_features: Tokens, arms: np.ndarray, slots: np.ndarray, blocks: np.ndarray) -> Terms:
    """`arms` is int64 [n, k, 2]: each one's key, which is odd if it came later, and its age, or -1.

    `arm_features` has n * k rows.

    `blocks` has the name of the block at each place, or 0, and takes in the new ones. Its length is a power of two.
    """
    return Terms(*_terms(context, arm_features, arms, slots, blocks))


@kernel
def _terms(
    context: Tokens, arm: Tokens, offers: np.ndarray, slots: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    most = _most_terms(context.starts, arm.starts, offers.shape[1])
    starts, keys = np.zeros(offers.size // 2 + len(offers) + 1, np.int64), np.empty(most, np.int64)
    groups, values, parents = np.empty(most, np.int32), np.empty(most, np.float32), np.empty(most, np.int32)
    count = _fill(Terms(starts, keys, groups, values, parents), context, arm, offers, slots, blocks)
    return starts, keys[:count], groups[:count], values[:count], parents[:count]


@lean_kernel
def _most_terms(context_starts: np.ndarray, arm_starts: np.ndarray, arms: int) -> int:
    most = 0
    for offered in range(len(arm_starts) - 1):
        own = context_starts[offered // arms + 1] - context_starts[offered // arms]
        features = arm_starts[offered + 1] - arm_starts[offered]
        most += 9 + 4 * own + 3 * features + min(own * features, _MOST_PAIRS)
    return most


@lean_kernel
def mixed(left: int, right: int) -> int:
    """Stored keys depend on it, so it never changes, and kernels of other files may call it."""
    mixed = (np.uint64(left) ^ (np.uint64(left) >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(right)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(mixed ^ (mixed >> np.uint64(29)))  # type: ignore[return-value]


@lean_kernel
def group_of(field: int, role: int) -> int:
    return (field & 0xFFFFFFF) % (GROUPS // ROLES) * ROLES + role


@lean_kernel
def _add(terms: Terms, at: int, key: int, field: int, role: int, value: float, parent: int) -> int:
    terms.keys[at], terms.values[at], terms.parents[at] = key, value, parent
    terms.groups[at] = group_of(field, role)
    return at + 1


@lean_kernel
def _end_of_field(tokens: Tokens, first: int, end: int) -> int:
    last = first
    while last < end and tokens.fields[last] == tokens.fields[first]:
        last += 1
    return last


@lean_kernel
def _add_meeting(terms: Terms, at: int, context: Tokens, user: range, arm: Tokens, item: range, by_place: bool) -> int:
    """Two vectors meet in their cosine. `by_place` adds the product of each pair of elements with the same place."""
    field = mixed(context.fields[user.start], arm.fields[item.start])
    dot, user_square, item_square, j = 0.0, 0.0, 0.0, item.start
    size = math.sqrt(min(len(user), len(item)))
    for i in user:
        user_square += float(context.raw[i]) ** 2
        while j < item.stop and arm.places[j] < context.places[i]:
            j += 1
        if j < item.stop and arm.places[j] == context.places[i]:
            dot += float(context.raw[i]) * arm.raw[j]
            product = context.values[i] * arm.values[j] * size
            if by_place:
                at = _add(terms, at, mixed(context.hashes[i], arm.hashes[j]), field, PAIR, product, NO_PARENT)
    for j in item:
        item_square += float(arm.raw[j]) ** 2
    # Scaled so that it spreads about as a standardised number does, for vectors that are unrelated.
    cosine = dot / (math.sqrt(user_square) * math.sqrt(item_square) + 1e-30) * size / 2
    return _add(terms, at, field, field + 1, ARM_FEATURE, min(max(cosine, -8.0), 8.0), NO_PARENT)


@lean_kernel
def _name_of(key: int, arm: Tokens, item: range) -> int:
    """A hash of all that an arm's blocks take from it."""
    name = key
    for j in item:
        name = name * 0x2545F4914F6CDD1D + mixed(arm.hashes[j], int(arm.values[j] * 2.0**40))
    return name


@lean_kernel
def _add_head(terms: Terms, at: int, blocks: np.ndarray, name: int, spot: int, value: float) -> bool:
    """Says whether the block is new. If all the places of its `spot` are taken, it takes over any one of them."""
    first, name = spot * _PLACES_A_SPOT & (len(blocks) - 1), name | 1
    place = first + (at + (name >> 1)) % _PLACES_A_SPOT
    for other in range(first, first + _PLACES_A_SPOT):
        if blocks[other] == name or blocks[other] == 0:
            place = other
            break
    is_new, blocks[place] = blocks[place] != name, name
    terms.keys[at], terms.groups[at], terms.values[at], terms.parents[at] = 0, BLOCK, value, place
    return is_new  # type: ignore[no-any-return]


@lean_kernel
def _add_age(terms: Terms, at: int, age: int) -> int:
    """A curve that all arms share: a trend in the age's logarithm, and a line between each age and its double."""
    doublings = math.log2(1 + age / YOUNG_AGE)
    knot, share = int(doublings), 2 ** (doublings % 1) - 1
    at = _add(terms, at, mixed(2, -1), 2, ARM_FEATURE, (doublings - USUAL_DOUBLINGS) / 2, NO_PARENT)
    at = _add(terms, at, mixed(2, knot), 3, ARM_FEATURE, 1 - share, NO_PARENT)
    return _add(terms, at, mixed(2, knot + 1), 3, ARM_FEATURE, share, NO_PARENT)


@lean_kernel
def _is_crossed(kind: int, crowded: bool) -> bool:
    return not (crowded and (kind == WORD or kind == ELEMENT))  # noqa: SIM109


@lean_kernel
def _add_arm(
    terms: Terms,
    at: int,
    context: Tokens,
    user: range,
    key: int,
    age: int,
    arm: Tokens,
    item: range,
    shared: int,
    blocks: np.ndarray,
    offered: int,
) -> int:
    """Its id and its tokens, and then their pairs with each token of the context.

    Where pairs of tokens are too many, words and vectors are left out, and then the arm's last tokens.
    """
    in_blocks, name = len(blocks) > 0, _name_of(key, arm, item)
    # A bare id's blocks lie in the order of the offer. They are faster to read so, and cheap to redo in another order.
    spot = name >> 8 if len(item) else offered
    head, at = at, at + in_blocks
    if not in_blocks or _add_head(terms, head, blocks, mixed(name, 0), spot, 1.0):
        at = _add(terms, at, key, 1, LATER_ARM if key % 2 else FIRST_ARM, 1.0, NO_PARENT)
        at = _add_age(terms, at, age) if age >= 0 else at
        for j in item:
            at = _add(terms, at, ~arm.hashes[j], arm.fields[j], ARM_FEATURE, arm.values[j], NO_PARENT)
        if in_blocks:
            terms.keys[head] = at - head - 1
    crowded, crossed, rank = len(user) * len(item) > _MOST_PAIRS, 0, 0
    for i in user:
        crossed += _is_crossed(context.kinds[i], crowded)
    each, spare = divmod(_MOST_PAIRS, max(crossed, 1))
    for i in user:
        room, value, parent = 0, context.values[i], terms.parents[shared + i]
        if _is_crossed(context.kinds[i], crowded):
            room, rank = min(each + (rank < spare), len(item)), rank + 1
        head, at = at, at + in_blocks
        if in_blocks:
            token = mixed(2 * room + crowded, context.hashes[i])
            if not _add_head(terms, head, blocks, mixed(name, token), spot + token, value):
                continue
            value = np.float32(1)
        role = WORD_PAIR if context.kinds[i] == WORD else PAIR
        at = _add(terms, at, mixed(context.hashes[i], key), context.fields[i], role, value, parent)
        for j in item:
            if room and _is_crossed(arm.kinds[j], crowded):
                pair, field = mixed(context.hashes[i], arm.hashes[j]), mixed(context.fields[i], arm.fields[j])
                at, room = _add(terms, at, pair, field, PAIR, value * arm.values[j], parent), room - 1
        if in_blocks:
            terms.keys[head] = at - head - 1
    return _add_meetings(terms, at, context, user, arm, item, crowded) if len(item) >= _SHORTEST_EMBEDDING else at


@lean_kernel
def _add_meetings(terms: Terms, at: int, context: Tokens, user: range, arm: Tokens, item: range, crowded: bool) -> int:
    i, limit = user.start, at + len(user) + len(item)
    while i < user.stop:
        own, j = range(i, _end_of_field(context, i, user.stop)), item.start
        while context.kinds[i] == ELEMENT and len(own) >= _SHORTEST_EMBEDDING and j < item.stop:
            other = range(j, _end_of_field(arm, j, item.stop))
            if arm.kinds[j] == ELEMENT and len(other) >= _SHORTEST_EMBEDDING and at + len(other) < limit:
                at = _add_meeting(terms, at, context, own, arm, other, crowded)
            j = other.stop
        i = own.stop
    return at


@lean_kernel
def _fill(terms: Terms, context: Tokens, arm: Tokens, offers: np.ndarray, slots: np.ndarray, blocks: np.ndarray) -> int:
    (count, arms, _), starts = offers.shape, terms.starts
    at = 0
    for row in range(count):
        user = range(context.starts[row], context.starts[row + 1])
        at = _add(terms, at, 0, 0, INTERCEPT, 1.0, NO_PARENT)
        at = _add(terms, at, 1, 0, SWING, 1.0, NO_PARENT)
        if slots[row]:
            at = _add(terms, at, mixed(1, slots[row]), 0, SLOT, 1.0, NO_PARENT)
        shared = at - user.start
        for i in user:
            is_cross = context.kinds[i] == CROSS
            parent = at if is_cross or context.kinds[i] == CATEGORY else NO_PARENT
            # While one arm has the traffic, a model without pairs would explain a cross as moving all arms, and never
            # try the others. So a cross's shared term has the role of a pair, which that model lacks.
            field, role = context.fields[i] + is_cross, PAIR if is_cross else SHARED
            at = _add(terms, at, context.hashes[i], field, role, context.values[i], parent)
        starts[row * (1 + arms) + 1] = at
        for offered in range(arms):
            key, age = offers[row, offered, 0], offers[row, offered, 1]
            item = range(arm.starts[row * arms + offered], arm.starts[row * arms + offered + 1])
            at = _add_arm(terms, at, context, user, key, age, arm, item, shared, blocks, offered)
            starts[row * (1 + arms) + offered + 2] = at
    return at
