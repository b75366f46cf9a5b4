"""Everything that reads an earlier release's formats. tests/releases holds data that each release wrote."""

from collections.abc import Callable
from typing import Any

STATE_STEPS: dict[int, Callable[[dict[str, Any]], None]] = {}
"""Each step changes a checkpoint, a serving model or a model file in place, from its format to the next."""


def upgraded_state(state: dict[str, Any], found: int, wanted: int) -> dict[str, Any]:
    for version in range(found, wanted):
        STATE_STEPS[version](state)
    return state


UNPREFIXED_CHECKPOINTS = "0"
"""Manifests of format 1 named a checkpoint's blobs by its zero-padded number alone, so they all begin with this."""
