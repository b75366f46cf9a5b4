"""How the model says that an answer is wrong, or that the rules allow more than one."""

SOME_REFUSAL = "refused"
"""The code of an error that has none, as in process."""
_STATUSES = {"answered", "accepted", "duplicate", "unmatched"}


class Disagreement(AssertionError):
    pass


class Undecided(Exception):
    """The rules leave the product a choice. The judge then tries each option on a copy of the model."""


def expect(what, found, expected):
    if found != expected:
        raise Disagreement(f"{what}: found {found!r}, expected {expected!r}")


def expect_among(what, found, allowed):
    if found not in allowed:
        raise Disagreement(f"{what}: found {found!r}, expected one of {sorted(allowed)!r}")


def outcome_of(answer):
    """An error's code, or a status."""
    return answer["error"]["code"] if "error" in answer else answer.get("status", "answered")


def answered(answer, *allowed):
    """An answer of None was lost, so it may have been any."""
    if answer is None:
        return "lost"
    outcome = outcome_of(answer)
    if outcome != SOME_REFUSAL or not _STATUSES.isdisjoint(allowed):
        expect_among("the outcome", outcome, allowed)
    return outcome
