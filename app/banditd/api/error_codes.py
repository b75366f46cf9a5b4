"""Every code that an HTTP error can have. The OpenAPI document and the reference list them from here."""

from typing import NamedTuple


class ErrorCode(NamedTuple):
    status: int
    meaning: str
    can_retry: bool = False
    """Whether the same call may succeed later, with nothing changed by its sender."""


ERROR_CODES = {
    "malformed_json": ErrorCode(400, "The body is not JSON."),
    "malformed_http": ErrorCode(400, "The request is not valid HTTP/1.1."),
    "unauthorized": ErrorCode(401, "The key is missing or wrong."),
    "forbidden": ErrorCode(403, "The call takes an admin key, or the key may not use this bandit."),
    "forbidden_origin": ErrorCode(
        403, "The server has no keys, and a page whose origin is not in `--cors-origins` made an admin's call."
    ),
    "forbidden_host": ErrorCode(403, "The `Host` header is not in `--allowed-hosts`."),
    "unknown_bandit": ErrorCode(404, "No bandit has that name."),
    "unknown_decision": ErrorCode(
        404,
        "The decision was never logged, or is from before a reset. With an id of your own, `bandit` may be missing, "
        "or the window closed long ago. In a look-up, the decision may have left the log.",
    ),
    "unknown_arm": ErrorCode(404, "`update` names an arm that is not listed."),
    "unknown_model": ErrorCode(404, "No such model is saved."),
    "unknown_route": ErrorCode(404, "There is no such path."),
    "method_not_allowed": ErrorCode(405, "The path does not take that method."),
    "request_timeout": ErrorCode(408, "The body came too slowly.", can_retry=True),
    "decision_id_in_use": ErrorCode(409, "An open decision has that id and a different request."),
    "would_discard_learning": ErrorCode(409, "The change takes a new model. Add `?retrain=true` or `?reset=true`."),
    "would_drop_arms": ErrorCode(
        409,
        'A PUT has `"arms": null`, as GET gives for a large catalogue, and would leave the bandit with no arms. '
        "Copy a bandit with `banditd dump` and `banditd apply`.",
    ),
    "model_mismatch": ErrorCode(409, "The model was made under another `policy`, `reward_range` or `objective`."),
    "conflict": ErrorCode(409, "The bandit was reset or deleted during the call.", can_retry=True),
    "window_closed": ErrorCode(410, "The decision's window for feedback has closed."),
    "decision_voided": ErrorCode(410, "The decision was voided, so it takes no more feedback."),
    "cursor_expired": ErrorCode(
        410, "Outcomes after an export's cursor may have left the log. Add `skip_gap=true` to go on without them."
    ),
    "precondition_failed": ErrorCode(412, "The bandit is not as `If-Match` or `If-None-Match` asks."),
    "body_too_large": ErrorCode(413, "The body is over the limit that the message names."),
    "invalid_request": ErrorCode(422, "A field or a query parameter is unknown, missing or wrong."),
    "limit_exceeded": ErrorCode(422, "The request is over the limit that the message names."),
    "no_arms": ErrorCode(422, "No arm is on offer: none is listed or sent, or rules have removed them all."),
    "duplicate_arm": ErrorCode(422, "An arm is named twice."),
    "baseline_required": ErrorCode(
        422, "The request has no `baseline`, though `rollout` is below 1 or the bandit is stopped."
    ),
    "slot_required": ErrorCode(422, "A reward for a slate does not say which slot earned it."),
    "unknown_slot": ErrorCode(422, "The decision has no such slot, or did not show that arm."),
    "too_many_metrics": ErrorCode(422, "The bandit has no room for another metric's name. Check the spelling."),
    "history_off": ErrorCode(422, "An event or `similar_to` needs a bandit with `history`."),
    "unknown_policy": ErrorCode(422, "No policy has that name. The message lists them."),
    "rule_unsupported": ErrorCode(422, "The policy cannot weigh arms' values and costs."),
    "rule_unmet": ErrorCode(422, "Arms that can be on offer together have minimum shares that add up to over 1."),
    "newer_format": ErrorCode(422, "A row, a model or a bandit's settings are from a later release."),
    "headers_too_large": ErrorCode(431, "The URL and headers are too long."),
    "internal_error": ErrorCode(500, "banditd has a fault. The server's log has the cause."),
    "damaged_data": ErrorCode(500, "Stored data fails its checksum, or the log has a gap."),
    "store_unavailable": ErrorCode(503, "The store is down or slow.", can_retry=True),
    "store_full": ErrorCode(503, "The store has no room, or the learner is `max_backlog` behind.", can_retry=True),
    "overloaded": ErrorCode(503, "Too many calls are waiting in this worker.", can_retry=True),
    "too_many_connections": ErrorCode(503, "This worker holds as many connections as it can.", can_retry=True),
    "not_ready": ErrorCode(503, "The server is still starting.", can_retry=True),
    "draining": ErrorCode(503, "The server is stopping. Send the call to another.", can_retry=True),
    "learner_unavailable": ErrorCode(503, "A download needs the learner, which is behind or down.", can_retry=True),
}


def codes_of(status: int) -> list[str]:
    return [code for code, error in ERROR_CODES.items() if error.status == status]
