"""Finds what an analyst would add to a context: two fields that matter together, or a number that is really a code.

A *facet* is a way to put a request in a cell: a category, or a number's quarter, band or exact value. A *cross* is two
facets. For each candidate, cell and arm, a screen sums what the models got wrong. A cross whose errors are too orderly
for chance joins the context, as one more category.
"""

import math

import numpy as np

from banditd.features.jit import kernel, lean_kernel
from banditd.features.tokens import CATEGORY, CROSS, NUMBER, Tokens, no_tokens
from banditd.policies.auto.logistic_recipe import LogisticRecipe
from banditd.policies.auto.priors import DEVIATIONS, log_likelihoods
from banditd.policies.auto.terms import mixed
from banditd.records.state import Stateful

_CELLS = 1 << 15
_MOST_FACETS = 32
_QUARTER, _BAND, _EXACT = 1, 2, 3  # Each is added to a number's field.
_KEY, _FIRST, _SECOND, _HOLD = range(4)


class Crosses(Stateful):
    serving = ("chosen",)
    training = ("cells", "evidence", "judged_at")

    def __init__(self, recipe: LogisticRecipe) -> None:
        self._recipe, self.judged_at = recipe, 0
        self.chosen = np.zeros((0, 2), np.int64)  # The fields of each one's facets.
        self.cells = np.zeros((0, 4), np.int64)
        """The key of the cell's pair with its arm, its facets, and its hold on the row."""
        self.evidence = np.zeros((0, 2), np.float32)  # As in `TermTable`.

    def added_to(self, context: Tokens) -> Tokens:
        return Tokens(*_with_crosses(context, self.chosen)) if len(self.chosen) else context

    def load_kernel(self) -> None:
        _with_crosses(no_tokens(1), self.chosen)

    def screen(self, context: Tokens, arm_keys: np.ndarray, errors: np.ndarray, information: np.ndarray) -> None:
        if len(context.hashes):
            if not len(self.cells):
                self.cells, self.evidence = np.zeros((_CELLS, 4), np.int64), np.zeros((_CELLS, 2), np.float32)
            _screen(context, arm_keys, errors, information, self.cells, self.evidence)

    def choose(self, outcomes: int) -> tuple[int, np.ndarray, np.ndarray] | None:
        """A new cross, if one is due: its field, and the keys and evidence of its pairs with the arms."""
        recipe = self._recipe
        if outcomes < self.judged_at + recipe.screening_outcomes or len(self.chosen) >= recipe.most_crosses:
            return None
        self.judged_at = outcomes + min(outcomes // 10, recipe.rarest_screening)
        is_used = self.cells[:, _HOLD] > 0
        cells, evidence = self.cells[is_used], self.evidence[is_used]
        fields, firsts, owners = np.unique(cells[:, _FIRST] + cells[:, _SECOND], return_index=True, return_inverse=True)
        by_size = log_likelihoods(owners.astype(np.int32), len(fields), *evidence.T.copy())
        sizes = np.isin(DEVIATIONS, recipe.cross_deviations)
        support = np.logaddexp.reduce(by_size[:, sizes], axis=1) - math.log(sizes.sum())
        # Where one field matters alone, all its crosses seem to. So a cross must beat both of its facets.
        facets, alone = cells[firsts, _FIRST : _SECOND + 1], dict(zip(fields.tolist(), support.tolist(), strict=True))
        of_facets = np.array([alone.get(each, 0.0) for each in (2 * facets).ravel().tolist()]).reshape(-1, 2)
        lead = support - of_facets.max(axis=1, initial=0)
        lead[np.isin(fields, self.chosen.sum(axis=1))] = -np.inf
        if not len(lead) or lead[best := lead.argmax()] < recipe.cross_support:
            return None
        self.chosen = np.vstack([self.chosen, facets[best]])
        self.cells[:] = 0  # The errors so far were made without it.
        return int(fields[best]), cells[owners == best, _KEY], evidence[owners == best]


@lean_kernel
def _facets(tokens: Tokens, row: int, found: np.ndarray) -> int:
    """Fills `found` with each facet's field, cell and kind, and returns their count. A list gives its first item."""
    count, at = 0, tokens.starts[row]
    while at < tokens.starts[row + 1] and count + _EXACT <= len(found):
        field, cell, is_number = tokens.fields[at], tokens.hashes[at], tokens.kinds[at] == NUMBER
        is_wanted = is_number or tokens.kinds[at] == CATEGORY
        for earlier in range(count * is_wanted):
            is_wanted &= found[earlier, 0] != field + is_number * _QUARTER
        if is_wanted:  # A number's quarter is its next token.
            found[count, 0], found[count, 1] = field + is_number * _QUARTER, tokens.hashes[at + is_number]
            found[count, 2], count = _QUARTER, count + 1
        if is_wanted and is_number:
            band, raw = math.floor(2 * tokens.values[at]), tokens.raw[at]
            for kind in range(_BAND, _EXACT + (raw == np.floor(raw))):
                found[count, 0], found[count, 1] = field + kind, mixed(cell + kind, band if kind == _BAND else int(raw))
                found[count, 2], count = kind, count + 1
        at += 1 + is_number
    return count


@kernel
def _screen(
    tokens: Tokens,
    arm_keys: np.ndarray,
    errors: np.ndarray,
    information: np.ndarray,
    cells: np.ndarray,
    sums: np.ndarray,
) -> None:
    facets = np.empty((_MOST_FACETS, 3), np.int64)
    for row in range(len(errors)):
        for own in range(_facets(tokens, row, facets)):
            for other in range(own + 1):
                # A band or an exact value is crossed only with its own quarter, which it has to improve on.
                if facets[other, 2] != _QUARTER or facets[own, 2] - _QUARTER not in (0, own - other):
                    continue
                key = mixed(facets[own, 1] + facets[other, 1], arm_keys[row])
                at = key & (_CELLS - 1)
                # Cells that want the same row wear each other down, so a common one outlasts a stream of ids.
                cells[at, _HOLD] += 1 if cells[at, _KEY] == key else -1
                if cells[at, _HOLD] <= 0:
                    cells[at, _KEY], cells[at, _FIRST], cells[at, _SECOND] = key, facets[own, 0], facets[other, 0]
                    cells[at, _HOLD], sums[at, 0], sums[at, 1] = 1, 0, 0
                if cells[at, _KEY] == key:
                    sums[at, 0], sums[at, 1] = sums[at, 0] + information[row], sums[at, 1] + errors[row]


@kernel
def _with_crosses(
    tokens: Tokens, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    starts, facets = np.zeros_like(tokens.starts), np.empty((_MOST_FACETS, 3), np.int64)
    most, count = len(tokens.hashes) + len(chosen) * len(starts), 0
    whole, real = np.zeros((4, most), np.int64), np.ones((2, most), np.float32)
    for row in range(len(starts) - 1):
        for at in range(tokens.starts[row], tokens.starts[row + 1]):
            whole[0, count], whole[1, count], whole[2, count] = tokens.hashes[at], tokens.fields[at], tokens.kinds[at]
            whole[3, count], real[0, count], real[1, count] = tokens.places[at], tokens.values[at], tokens.raw[at]
            count += 1
        found = _facets(tokens, row, facets)
        for first, second in chosen:
            one = other = -1
            for at in range(found):
                one, other = at if facets[at, 0] == first else one, at if facets[at, 0] == second else other
            if min(one, other) >= 0:
                whole[0, count], whole[1, count], whole[2, count] = (
                    facets[one, 1] + facets[other, 1],
                    first + second,
                    CROSS,
                )
                count += 1
        starts[row + 1] = count
    hashes, fields, kinds, places = whole[0, :count], whole[1, :count], whole[2, :count], whole[3, :count]
    return starts, hashes, fields, kinds, real[0, :count], places, real[1, :count]
