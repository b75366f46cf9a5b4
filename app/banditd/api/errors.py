"""The one mapping from the service's errors to HTTP."""

from banditd.records import errors
from banditd.records.fields import Record

_STATUS: dict[type[errors.BanditdError], int] = {
    errors.Malformed: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.WindowClosed: 410,
    errors.CursorExpired: 410,
    errors.PreconditionFailed: 412,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class ErrorDetail(Record):
    """What went wrong."""

    code: str
    """The kind of error. Branch on this."""
    message: str
    """What is wrong and what to do, for people."""


class ErrorReply(Record):
    """The body of every error, and the result of a batch's request that failed."""

    error: ErrorDetail
    """The code and the message."""


def http_status(error: errors.BanditdError) -> int:
    return next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 500)


def error_headers(status: int) -> dict[str, str]:
    return _HEADERS.get(status, {})


def error_body(code: str, message: str) -> dict[str, dict[str, str]]:
    return {"error": {"code": code, "message": message}}


INTERNAL_ERROR = error_body("internal_error", "banditd failed on this request. The server's log has the cause.")
