"""Creating, changing and deleting bandits."""

import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.edits import check_rules
from banditd.engine.deciding.offer import make_offer
from banditd.policies.registry import is_same_policy, spelled_out
from banditd.records.config import MODEL_SETTINGS, SERVICE_FIELDS, BanditConfig
from banditd.records.errors import Conflict, Invalid, NotFound, quoted
from banditd.records.fields import BANDIT_NAME, DEFAULT_BANDIT
from banditd.records.limits import Limits
from banditd.records.objective import with_names
from banditd.service.admin.preconditions import Precondition, tag_of
from banditd.service.catalogues import Catalogues
from banditd.service.learning.status import status_of
from banditd.service.rollout.changes import replacing, succeeding
from banditd.store.base import BanditState, Stale
from banditd.store.protocols import Store

log = logging.getLogger(__name__)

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
        self.catalogues = Catalogues(store)

    def state(self, name: str, only_if: Precondition | None = None) -> BanditState:
        if (state := self._find(name)) is None:
            raise unknown_bandit(name)
        if only_if:
            only_if.check(name, state)
        return state

    def states(self) -> list[BanditState]:
        return sorted(self._store.bandits.states(self._store.bandits.names()).values())

    def put(
        self,
        name: str,
        config: BanditConfig,
        *,
        reset: bool,
        retrain: bool = False,
        only_if: Precondition | None = None,
    ) -> None:
        def replaced(present: BanditConfig | None) -> BanditConfig:
            # Rewards add to the list of metrics, so a PUT that does not mention it must not empty it.
            # Campaigns are edited one by one too, and dropping one would lift its budget.
            kept = {"campaigns", *["metrics"] * (not reset)} - config.model_fields_set
            if present is None:
                return config
            return replacing(present, config.model_copy(update={field: getattr(present, field) for field in kept}))

        self._change(name, replaced, reset, retrain, "arms" in config.model_fields_set, only_if)

    def patch(
        self,
        name: str,
        changes: dict[str, Any],
        *,
        reset: bool,
        retrain: bool = False,
        only_if: Precondition | None = None,
    ) -> None:
        sets_arms = "arms" in changes
        self._change(
            name, lambda present: _existing(name, present).patched(changes), reset, retrain, sets_arms, only_if
        )

    def change(
        self, name: str, changes_for: Callable[[BanditConfig], dict[str, Any]], only_if: Precondition | None = None
    ) -> None:
        """`changes_for` is called again if another process changes the bandit first."""
        self._change(
            name,
            lambda present: (own := _existing(name, present)).patched(changes_for(own)),
            False,
            False,
            False,
            only_if,
        )

    def add_metrics(self, name: str, metrics: Iterable[str]) -> None:
        self.change(name, lambda config: {"metrics": with_names(config.metrics, metrics)})

    def delete(self, name: str, only_if: Precondition | None = None) -> None:
        if only_if and only_if.is_set:
            self.state(name, only_if)
        if not (is_bandit_name(name) and self._store.bandits.delete(name)):
            raise unknown_bandit(name)
        if name == DEFAULT_BANDIT:
            self.create_missing({})

    def create_missing(self, configs: dict[str, BanditConfig]) -> None:
        """Create these and `default` where they are missing. One that exists is never changed."""
        checked = {name: self.checked(name, succeeding(BanditConfig(), config)) for name, config in configs.items()}
        for name, config in ({DEFAULT_BANDIT: self.checked(DEFAULT_BANDIT, BanditConfig())} | checked).items():
            state = self._find(name)
            if state is None:
                try:
                    body = config.model_dump_json().encode()
                    self._store.bandits.configure(name, body, revision=0, reset=True, keep_ms=config.keep_ms)
                except Stale:  # Another server made it first.
                    continue
            elif name in configs:
                try:
                    present = config_of(state)
                except Invalid as unreadable:
                    log.warning("%s", unreadable)
                    continue
                moving = {"metrics", "campaigns", *SERVICE_FIELDS, *["arms"] * bool(state.edited)}
                compared = BanditConfig.model_fields.keys() - moving - {*["rollout"] * bool(config.ramp)}
                if fields := differences(present, config, compared):
                    log.warning(
                        "Bandit %s exists and differs from the config file in: %s. It was left as it is; "
                        "change it with banditd apply, or PUT or PATCH /bandits/%s.",
                        *(name, ", ".join(sorted(fields)), name),
                    )

    def checked(self, name: str, config: BanditConfig) -> BanditConfig:
        if not is_bandit_name(name):
            raise Invalid(
                f"{quoted(name)} cannot name a bandit. Use up to 64 letters, digits, '_', '.' and '-', "
                "starting with a letter or a digit."
            )
        if len(config.arms) > (most := self._limits.max_arms):
            message = (
                f"There are {len(config.arms)} arms; max_arms is {most}. Add more with PATCH /bandits/{name}/arms."
            )
            raise Invalid(message, "limit_exceeded")
        make_offer(config.arms, self._limits)
        filled_in = {"policy": spelled_out(config.policy), "metrics": with_names(config.metrics, config.objective)}
        check_rules(Catalogue.of(config.arms).under(config.campaigns, config.timezone), config.policy.name)
        return config.model_copy(update=filled_in)

    def _find(self, name: str) -> BanditState | None:
        return self._store.bandits.states([name]).get(name) if is_bandit_name(name) else None

    def _change(
        self,
        name: str,
        change: Callable[[BanditConfig | None], BanditConfig],
        reset: bool,
        retrain: bool,
        sets_arms: bool = False,
        only_if: Precondition | None = None,
    ) -> None:
        """Arms that have been edited one by one stay, unless the change `sets_arms`."""
        if reset and retrain:
            raise Invalid("?reset=true discards what was learned, and ?retrain=true keeps it. Send one of them.")
        only_if = only_if or Precondition()
        while True:
            state = self._find(name)
            present = config_of(state) if state else None
            config, is_edited = change(present), bool(state and state.edited)
            only_if.check(name, state)
            config = succeeding(present or BanditConfig(), config)
            config = self.checked(
                name, config.model_copy(update={"arms": []}) if is_edited and not sets_arms else config
            )
            if state and present and is_edited and not sets_arms and config.policy.name != present.policy.name:
                check_rules(self.catalogues.of(state), config.policy.name)
            reshaped = differences(present, config, MODEL_SETTINGS) if present and not retrain else []
            if state and reshaped and not reset and (state.decisions or status_of(state).model_version):
                raise Conflict(
                    f"Changing {' and '.join(reshaped)} takes a new model for {name}. Add ?retrain=true to train it on "
                    "the remembered outcomes, or ?reset=true, which discards what has been learned. To change "
                    "neither, note that PUT resets every field that it lacks, and PATCH none.",
                    "would_discard_learning",
                )
            if config == present and not reset and not (is_edited and sets_arms):
                return
            try:
                revision, body = state.revision if state else 0, config.model_dump_json().encode()
                revision = self._store.bandits.configure(
                    name,
                    body,
                    revision=revision,
                    reset=reset or bool(reshaped),
                    replaces_arms=sets_arms,
                    keep_ms=config.keep_ms,
                )
            except Stale:
                continue
            only_if.tag = tag_of(revision, state.edited if state and not sets_arms else 0)
            return


def _existing(name: str, config: BanditConfig | None) -> BanditConfig:
    if config is None:
        raise unknown_bandit(name)
    return config


def differences(one: BanditConfig, other: BanditConfig, fields: Iterable[str]) -> list[str]:
    if is_same_policy(one.policy, other.policy):
        one = one.model_copy(update={"policy": other.policy})
    return [field for field in fields if getattr(one, field) != getattr(other, field)]
