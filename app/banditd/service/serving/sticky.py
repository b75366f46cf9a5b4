"""A unit's sticky decision as the store keeps it. There may be millions, so the receipt is one short JSON list."""

from typing import Any

import msgspec

from banditd.records.requests import DecideReply


def _short_id(decision_id: str, bandit: str) -> str:
    """Most ids begin with their bandit's name. Any other gets an equals sign, with which no such remainder begins."""
    return (
        decision_id.removeprefix(bandit) if decision_id.startswith((f"{bandit}.", f"{bandit}~")) else f"={decision_id}"
    )


def receipt_of(reply: DecideReply, bandit: str, deferred_until: int) -> bytes:
    """`deferred_until` is the deadline of a deferred decision, or else 0. It shares a number with the source."""
    slots = [part for slot in reply.get("slate") or [reply] for part in (slot["arm"], slot["propensity"])]
    flags = 2 * deferred_until + (reply["source"] == "baseline")
    head = _short_id(reply["decision_id"], bandit), reply["model_version"], flags
    return msgspec.json.encode([*head, *slots])


def receipt_prefix(decision_id: str, bandit: str) -> bytes:
    return b"[" + msgspec.json.encode(_short_id(decision_id, bandit))


def is_sticky(receipt: bytes) -> bool:
    """The other receipts are those of a decision id, which begin with a hex digit."""
    return receipt.startswith(b"[")


def can_be_activated(receipt: bytes, now: int) -> bool:
    return bool(now <= msgspec.json.decode(receipt)[2] // 2)


def repeated(receipt: bytes, bandit: str) -> DecideReply:
    fields: list[Any] = msgspec.json.decode(receipt)
    short_id, version, flags, *slots = fields
    return {
        "decision_id": short_id[1:] if short_id.startswith("=") else bandit + short_id,
        "arm": slots[0],
        "propensity": slots[1],
        "model_version": version,
        "logged": True,
        "source": "baseline" if flags % 2 else "policy",
        "repeat": True,
        "slate": [{"arm": arm, "propensity": chance} for arm, chance in zip(slots[::2], slots[1::2], strict=True)],
    }
