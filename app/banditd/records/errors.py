"""The errors that reach users. Each message says what is wrong and what to do."""

from typing import TypeVar

from pydantic import ValidationError

T = TypeVar("T")
_SHOWN_PROBLEMS = 5
# pydantic puts the branch of a union into an error's place, where users would take it for a field.
ID_BRANCH, OBJECT_BRANCH = "<id>", "<object>"
_UNSHOWN = ("", ID_BRANCH, OBJECT_BRANCH)
# Fields that users often put in the wrong place, and where each belongs.
_RULES = ("campaign", "min_share", "max_share", "budget", "starts", "ends", "enabled", "when")
_RIGHT_PLACES = {
    **dict.fromkeys(("on_silence", "window_seconds", "aggregate"), 'a bandit\'s "feedback"'),
    **dict.fromkeys(
        ("baseline", "slots", "deferred", "rollout_key", "unit", "where", "without", "max_per"), "a request to /decide"
    ),
    **dict.fromkeys(
        ("rollout", "policy", "feedback", "reward_range", "objective", "sticky_seconds", "caps"),
        "PATCH /bandits/{name}",
    ),
}


class BanditdError(Exception):
    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class Malformed(BanditdError):
    code = "malformed_json"


class Invalid(BanditdError):
    code = "invalid_request"


class TooLarge(BanditdError):
    code = "body_too_large"


class Unauthorized(BanditdError):
    code = "unauthorized"


class Forbidden(BanditdError):
    code = "forbidden"


class NotFound(BanditdError):
    code = "not_found"


class Conflict(BanditdError):
    code = "conflict"


class PreconditionFailed(BanditdError):
    code = "precondition_failed"


class WindowClosed(BanditdError):
    code = "window_closed"


class CursorExpired(BanditdError):
    code = "cursor_expired"


class Unavailable(BanditdError):
    code = "store_unavailable"


class Damaged(BanditdError):
    code = "damaged_data"


class NewerFormat(BanditdError):
    code = "newer_format"

    def __init__(self, what: str, found: object, known: object) -> None:
        super().__init__(
            f"{what} has format {found}, and this banditd reads up to format {known}. "
            "It was left untouched: run the release that wrote it, or a later one."
        )


def only(results: list[T | BanditdError]) -> T:
    """The result of a batch of one, raised if it is an error."""
    (result,) = results
    if isinstance(result, BanditdError):
        raise result
    return result


def quoted(text: object, length: int = 80) -> str:
    """A user's text for a message: quoted, escaped and short."""
    shown = repr(text)
    return shown if len(shown) <= length else f"{shown[: length - 3]}..."


def explain(error: ValidationError, within: str = "") -> BanditdError:
    """Word a validation failure without echoing the values, which may be private."""
    problems = error.errors(include_input=False, include_url=False)
    if problems[0]["type"] == "json_invalid":
        return Malformed(f"The body is not valid JSON: {problems[0]['ctx']['error']}.")
    sentences = []
    for problem in problems[:_SHOWN_PROBLEMS]:
        place = quoted(".".join(str(part) for part in (within, *problem["loc"]) if part not in _UNSHOWN))
        if problem["type"] == "extra_forbidden":
            within_arm = OBJECT_BRANCH in problem["loc"]
            home = 'an arm\'s "features"' if within_arm else _RIGHT_PLACES.get(str(problem["loc"][-1]))
            if within_arm and problem["loc"][-1] in _RULES:
                home = "the bandit's own arm, with PATCH /bandits/{name}/arms"
            sentences.append(f"Unknown field {place}: check its spelling{f', or put it in {home}' if home else ''}.")
        else:
            subject = place if problem["loc"] or within else "The body"
            sentences.append(f"{subject}: {problem['msg'].removeprefix('Value error, ')}.")
    return Invalid(" ".join(sentences))


def history_off(what: str) -> Invalid:
    return Invalid(f'{what} needs history, which this bandit does not keep. Set its "history" to true.', "history_off")
