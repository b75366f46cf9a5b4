"""The client's calls."""

import logging
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import Any, Literal, Self
from urllib.parse import quote

from banditd.client.decision import NO_ID, Arm, ArmId, Decision, bandit_in, new_id
from banditd.client.errors import ServiceError, Unreachable
from banditd.client.events import EVENTS_A_CALL, Recorded, event_fields, statuses_in
from banditd.client.link import Attempts, Link
from banditd.client.voider import Voider

log = logging.getLogger("banditd.client")

DEFAULT_TIMEOUT = 1.0
Status = Literal["accepted", "duplicate", "unmatched", "skipped"]
Values = Sequence[str | float]


class AsyncClient:
    """A client for one asyncio loop. `timeout` is the most seconds that a call takes, retries included."""

    def __init__(
        self, url: str, *, api_key: str | None = None, bandit: str = "default", timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self._bandit = bandit
        self._link = Link(url, api_key, timeout)
        self._voider = Voider(self._link)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._voider.close()
        await self._link.close()

    async def decide(
        self,
        context: dict[str, Any] | Sequence[float] | None = None,
        arms: Sequence[Arm] | None = None,
        *,
        fallback: Arm | Sequence[Arm] | None = None,
        bandit: str | None = None,
        decision_id: str | None = None,
        public: bool = False,
        explain: bool = False,
        slots: int | None = None,
        exclude: Sequence[Sequence[ArmId]] | None = None,
        slot_names: Sequence[str] | None = None,
        deferred: bool = False,
        baseline: ArmId | Sequence[ArmId] | None = None,
        rollout_key: str | int | None = None,
        unit: str | int | None = None,
        where: Mapping[str, Values | Mapping[str, float | Values | None]] | None = None,
        without: Sequence[ArmId] | None = None,
        max_per: Mapping[str, int] | None = None,
        similar_to: Sequence[ArmId] | None = None,
    ) -> Decision:
        """Choose an arm, or one for each of `slots`. All but these two arguments are the fields of /decide.

        `fallback` is the arm, or the slate, to return instead of raising `Unreachable`.

        `where` gives each feature a list of values, a range such as `{"min": 10, "max": 50}`, or `{"all": [...]}`.

        `public` has the service make the id, as `public_reward` requires. If the answer is then lost, the decision
        cannot be voided, so it is asked for again only if it is `deferred`.
        """
        if public and decision_id is not None:
            raise ValueError("A public decision has an id of the service's making. Leave out decision_id.")
        bandit = self._bandit if bandit is None else bandit
        substitute = None if fallback is None else Decision._from_fallback(bandit, fallback, slots or 1)
        sent_id = new_id(bandit) if decision_id is None and not public else decision_id
        fields = {
            "bandit": bandit,
            "context": context,
            "arms": arms,
            "decision_id": sent_id,
            "explain": explain,
            "slots": slots,
            "exclude": exclude,
            "slot_names": slot_names,
            "deferred": deferred,
            "baseline": baseline,
            "rollout_key": rollout_key,
            "unit": unit,
            "where": where,
            "without": without,
            "max_per": max_per,
            "similar_to": similar_to,
        }
        if decision_id is not None:
            self._voider.discard(bandit, decision_id)
        attempts, read = Attempts(), partial(Decision._from_reply, bandit)
        # A caller who gets an error for an id of their own may ask again under it, and show the answer.
        abandoned = decision_id is None
        try:
            decision = await self._link.post(
                "/decide", fields, read, repeatable=deferred or not public, attempts=attempts
            )
        except Unreachable as error:
            if substitute is None:
                raise
            log.warning("Bandit %s gave no decision, so the fallback is used. %s", bandit, error)
            abandoned = True
            return substitute
        except Exception:
            abandoned = False
            raise
        else:
            # An earlier attempt may have logged another arm under this id.
            abandoned = attempts.sent > 1 and not decision.logged and not public
            return replace(decision, id=NO_ID) if abandoned else decision
        finally:
            if abandoned and attempts.sent and sent_id:
                self._voider.add(bandit, sent_id)

    async def reward(
        self,
        decision: Decision | str | None = None,
        reward: float | None = None,
        *,
        unit: str | int | None = None,
        after: str | None = None,
        metrics: Mapping[str, float] | None = None,
        slot: int | str | None = None,
        arm: ArmId | None = None,
        reward_id: str | int | None = None,
        bandit: str | None = None,
    ) -> Status:
        """Report a `reward` or `metrics`, for a decision or for a `unit`'s latest one.

        With `after`, it is the unit's latest that has had that metric, such as "click".

        A slate needs the `slot` or the `arm` that earned it, except for a metric of no slot, such as an unsubscribe.
        A fallback's outcome is skipped.
        """
        if (reward is None) == (metrics is None):
            raise TypeError("Give either a reward or metrics.")
        if decision is not None and unit is not None:
            raise TypeError("Give either a decision or a unit.")
        if after is not None and unit is None:
            raise TypeError("`after` chooses among a unit's decisions. Give a unit, or leave it out.")
        fields = {
            "reward": None if reward is None else float(reward),
            "metrics": None if metrics is None else {name: float(value) for name, value in metrics.items()},
            "slot": slot,
            "arm": arm,
            "reward_id": secrets.token_hex(16) if reward_id is None else str(reward_id),
        }
        if unit is None:
            return await self._report("/reward", decision, bandit, fields)
        address = {"unit": unit, "after": after, "bandit": bandit or self._bandit}
        status: Status = await self._link.post("/reward", address | fields, itemgetter("status"))
        return status

    async def activate(
        self, decision: Decision | str, *, slots: Sequence[int] | None = None, bandit: str | None = None
    ) -> Status:
        """Say that a deferred decision was shown: all of it, or these `slots`."""
        return await self._report("/activate", decision, bandit, {"slots": slots})

    async def void(self, decision: Decision | str, *, bandit: str | None = None) -> Status:
        """Say that a decision was never shown."""
        return await self._report("/void", decision, bandit, {})

    async def record(
        self,
        unit: str | int,
        arm: ArmId,
        reward: float | None = None,
        *,
        metrics: Mapping[str, float] | None = None,
        time: datetime | str | None = None,
        event_id: str | int | None = None,
        context: dict[str, Any] | Sequence[float] | None = None,
        bandit: str | None = None,
    ) -> Recorded:
        """Report what a unit did with an arm outside any decision, such as a purchase. The reward is 1 by default."""
        event = {"unit": unit, "arm": arm, "reward": reward, "metrics": metrics, "time": time, "context": context}
        fields = event_fields(event | {"event_id": event_id}, bandit or self._bandit)
        status: Recorded = await self._link.post("/events", fields, itemgetter("status"))
        return status

    async def record_many(
        self, events: Iterable[Mapping[str, Any]], *, bandit: str | None = None
    ) -> list[Recorded | ServiceError]:
        """Each event has the arguments of `record`. A bad one fails alone, and its result is the error.

        They go 1,000 to a call, and each call has the whole `timeout`.
        """
        requests = [event_fields(event, bandit or self._bandit) for event in events]
        results: list[Recorded | ServiceError] = []
        for start in range(0, len(requests), EVENTS_A_CALL):
            part = {"requests": requests[start : start + EVENTS_A_CALL]}
            results += await self._link.post("/events/batch", part, statuses_in)
        return results

    async def merge(self, unit: str | int, other: str | int) -> int:
        """Say that `other`, such as a cookie, is `unit`, which takes over its decisions in every bandit.

        Returns the number of bandits that knew `other`.
        """
        if unit is None or other is None:
            raise TypeError("Give both units.")
        # A unit of dots alone would be taken for a step in the path.
        path = f"/units/{quote(str(unit), safe='').replace('.', '%2E')}/merge"
        bandits: int = await self._link.post(path, {"from": other}, itemgetter("bandits"))
        return bandits

    async def _report(
        self, path: str, decision: Decision | str | None, bandit: str | None, fields: Mapping[str, object]
    ) -> Status:
        if isinstance(decision, Decision):
            bandit, decision = bandit or decision.bandit, decision.id
        if not isinstance(decision, str):
            raise TypeError(f"{path} needs a Decision or its id, a string, not {type(decision).__name__}.")
        if decision == NO_ID:
            return "skipped"
        address = {"decision_id": decision, "bandit": bandit or bandit_in(decision) or self._bandit}
        status: Status = await self._link.post(path, {**address, **fields}, itemgetter("status"))
        return status
