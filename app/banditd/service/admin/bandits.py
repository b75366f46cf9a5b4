"""Creating, changing and deleting bandits."""

import logging
import re
from collections.abc import Callable
from typing import Any

from banditd.engine.deciding.offer import make_offer
from banditd.policies.registry import is_same_policy, spelled_out
from banditd.records.config import BanditConfig
from banditd.records.errors import Conflict, Invalid, NotFound, quoted
from banditd.records.fields import BANDIT_NAME, DEFAULT_BANDIT
from banditd.records.limits import Limits
from banditd.service.learning.status import status_of
from banditd.store.base import BanditState, Stale
from banditd.store.protocols import Store

log = logging.getLogger(__name__)

# Changing one of these fields makes what the model has learned useless.
_SHAPES_THE_MODEL = ("policy", "reward_range")

is_bandit_name = re.compile(BANDIT_NAME).fullmatch


def unknown_bandit(name: str) -> NotFound:
    return NotFound(
        f"There is no bandit named {quoted(name)}. Check the spelling, or create it with PUT /bandits/{{name}}.",
        "unknown_bandit",
    )


def config_of(state: BanditState) -> BanditConfig:
    try:
        return BanditConfig.from_json(state.config)
    except Invalid:
        raise Invalid(
            f"Bandit {state.name} has a configuration that this release cannot read, so a later one wrote it. "
            "It was left untouched: run that release, or delete the bandit.",
            "newer_format",
        ) from None


class Bandits:
    def __init__(self, store: Store, limits: Limits) -> None:
        self._store, self._limits = store, limits

    def state(self, name: str) -> BanditState:
        if (state := self._find(name)) is None:
            raise unknown_bandit(name)
        return state

    def states(self) -> list[BanditState]:
        return sorted(self._store.bandits.states(self._store.bandits.names()).values())

    def put(self, name: str, config: BanditConfig, *, reset: bool) -> None:
        self._change(name, lambda _: config, reset)

    def patch(self, name: str, changes: dict[str, Any], *, reset: bool) -> None:
        def patched(present: BanditConfig | None) -> BanditConfig:
            if present is None:
                raise unknown_bandit(name)
            return present.patched(changes)

        self._change(name, patched, reset)

    def delete(self, name: str) -> None:
        if not (is_bandit_name(name) and self._store.bandits.delete(name)):
            raise unknown_bandit(name)
        if name == DEFAULT_BANDIT:
            self.create_missing({})

    def create_missing(self, configs: dict[str, BanditConfig]) -> None:
        """Create these and `default` where they are missing. One that exists is never changed."""
        checked = {name: self.checked(name, config) for name, config in configs.items()}
        for name, config in ({DEFAULT_BANDIT: self.checked(DEFAULT_BANDIT, BanditConfig())} | checked).items():
            state = self._find(name)
            if state is None:
                try:
                    self._store.bandits.configure(name, config.model_dump_json().encode(), revision=0, reset=True)
                except Stale:  # Another server made it first.
                    continue
            elif name in configs:
                try:
                    present = config_of(state)
                except Invalid as unreadable:
                    log.warning("%s", unreadable)
                    continue
                if fields := _differences(present, config, tuple(BanditConfig.model_fields)):
                    log.warning(
                        "Bandit %s exists and differs from the config file in: %s. It was left as it is; "
                        "change it with PUT or PATCH /bandits/%s.",
                        *(name, ", ".join(fields), name),
                    )

    def checked(self, name: str, config: BanditConfig) -> BanditConfig:
        if not is_bandit_name(name):
            raise Invalid(
                f"{quoted(name)} cannot name a bandit. Use up to 64 letters, digits, '_', '.' and '-', "
                "starting with a letter or a digit."
            )
        make_offer(config.arms, self._limits)
        return config.model_copy(update={"policy": spelled_out(config.policy)})

    def _find(self, name: str) -> BanditState | None:
        return self._store.bandits.states([name]).get(name) if is_bandit_name(name) else None

    def _change(self, name: str, change: Callable[[BanditConfig | None], BanditConfig], reset: bool) -> None:
        while True:
            state = self._find(name)
            present = config_of(state) if state else None
            config = self.checked(name, change(present))
            reshaped = _differences(present, config, _SHAPES_THE_MODEL) if present else []
            if state and reshaped and not reset and (state.decisions or status_of(state).model_version):
                raise Conflict(
                    f"Changing {' and '.join(reshaped)} discards what {name} has learned. Add ?reset=true to do "
                    "that, or leave them as they are: PUT resets every field that it lacks, and PATCH none.",
                    "would_discard_learning",
                )
            if config == present and not reset:
                return None
            try:
                revision, body = state.revision if state else 0, config.model_dump_json().encode()
                return self._store.bandits.configure(name, body, revision=revision, reset=reset or bool(reshaped))
            except Stale:
                continue


def _differences(one: BanditConfig, other: BanditConfig, fields: tuple[str, ...]) -> list[str]:
    if is_same_policy(one.policy, other.policy):
        one = one.model_copy(update={"policy": other.policy})
    return [field for field in fields if getattr(one, field) != getattr(other, field)]
