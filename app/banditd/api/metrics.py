"""Prometheus metrics. Requests are counted in each worker; the learner's figures are read from the store."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from banditd.api.keys.key import Key
from banditd.records.errors import Unavailable
from banditd.records.requests import DecideReply
from banditd.service.facade import Service
from banditd.service.insight.view import Progress

MULTIPROCESS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
LABELLED_BANDITS = 100
LABELLED_ARMS = 50
OTHER = "__other__"
_LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)
_REWARD_BUCKETS = (-1, 0, 0.1, 0.5, 1, 10, 100, 1000)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        shared = MULTIPROCESS_FOLDER in os.environ
        if shared:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        own = None if shared else self._registry

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"banditd_{name}", meaning, labels, registry=own)

        def histogram(name: str, meaning: str, label: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"banditd_{name}", meaning, [label], buckets=buckets, registry=own)

        self._decisions = cache(counter("decisions", "Decisions answered.", "bandit", "arm").labels)
        self._unlogged = cache(counter("unlogged_decisions", "Decisions answered but not logged.", "bandit").labels)
        self._repeats = cache(counter("repeated_decisions", "Sticky repeats, in no other count.", "bandit").labels)
        self._fallbacks = cache(
            counter("fallback_decisions", "Decisions at random: the model failed.", "bandit").labels
        )
        self._rewards = cache(counter("rewards", "Rewards answered with a 200.", "bandit", "status").labels)
        self._errors = cache(counter("errors", "Decisions, rewards and events refused.", "code").labels)
        self._values = cache(histogram("reward_value", "Values of accepted rewards.", "bandit", _REWARD_BUCKETS).labels)
        self._latency = cache(histogram("request_seconds", "Time to answer.", "route", _LATENCY_BUCKETS).labels)
        self._arms: dict[str, set[str]] = {}

    def watch(self, service: Service) -> None:
        self.settings = service.settings
        self._registry.register(_LearnerCollector(service))

    def _bandit_label(self, bandit: str) -> str:
        if bandit not in self._arms and len(self._arms) < LABELLED_BANDITS:
            self._arms[bandit] = set()
        return bandit if bandit in self._arms else OTHER

    def decided(self, bandit: str, reply: DecideReply) -> None:
        bandit, arm = self._bandit_label(bandit), str(reply["arm"])
        if reply.get("repeat"):
            self._repeats(bandit).inc()
            return
        labelled = self._arms.get(bandit)
        if labelled is not None and len(labelled) < LABELLED_ARMS:
            labelled.add(arm)
        self._decisions(bandit, arm if labelled and arm in labelled else OTHER).inc()
        if not reply["logged"]:
            self._unlogged(bandit).inc()

    def fell_back(self, bandit: str) -> None:
        self._fallbacks(self._bandit_label(bandit)).inc()

    def rewarded(self, bandit: str, status: str, value: float | None) -> None:
        bandit = self._bandit_label(bandit)
        self._rewards(bandit, status).inc()
        if status == "accepted" and value is not None:
            self._values(bandit).observe(max(-1e12, min(value, 1e12)))

    def refused(self, code: str) -> None:
        self._errors(code).inc()

    def answered(self, route: str, seconds: float) -> None:
        self._latency(route).observe(seconds)

    def render(self, key: Key) -> bytes:
        return generate_latest(_ScopedCollector(self._registry, key) if key.pattern else self._registry)


@dataclass(eq=False)
class _ScopedCollector(Collector):
    """The series of a key's bandits, and those of the server as a whole."""

    _registry: CollectorRegistry
    _key: Key

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if self._shows(sample.labels.get("bandit"))]
            yield family

    def _shows(self, bandit: str | None) -> bool:
        return bandit is None or (bandit != OTHER and self._key.opens(bandit))


@dataclass(eq=False)
class _LearnerCollector(Collector):
    _service: Service

    def collect(self) -> Iterator[Metric]:
        decides = self._service.settings.role != "learner"
        yield GaugeMetricFamily("banditd_deciding", "1 on a server that decides, and 0 on a learner's port.", decides)
        try:
            bandits = self._service.progress(LABELLED_BANDITS)
        except Unavailable:
            bandits = None
        is_up = bandits is not None and not any(bandit.store_is_full for bandit in bandits)
        yield GaugeMetricFamily("banditd_store_up", "Whether the store answered this scrape, and has room.", is_up)
        if bandits is not None:
            yield from self._families(bandits)

    def _families(self, bandits: list[Progress]) -> list[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"banditd_{name}", meaning, labels=["bandit", *labels])

        lag = gauge("learner_lag_events", "Log entries that the learner has yet to read.")
        lag_seconds = gauge("learner_lag_seconds", "Age of the oldest log entry that the learner has yet to read.")
        stopped = gauge("learner_stopped", "1 where an error has stopped learning.")
        full = gauge("store_full", "1 where the store has no room for decisions and rewards.")
        lead = gauge("clock_lead_seconds", "How far the log's time is ahead, since the store's clock stepped back.")
        age = gauge(
            "snapshot_age_seconds", "Time since the serving model was published. It grows on an idle bandit too."
        )
        pending = gauge("pending_decisions", "Slots of decisions that are not yet settled and learned.")
        weights = gauge("committee_weight", "A member's weight in its committee.", "member")
        rollout = gauge("rollout", "The share of requests that the policy decides; 0 during a stop.")
        guard_stop = gauge("rollout_stopped", "1 where a guardrail has stopped the bandit.")
        breached = gauge("guardrail_breached", "1 where the data show a breach of the guardrail.", "metric")
        outcomes = CounterMetricFamily(
            "banditd_outcomes",
            "Slots by what became of them: learned, expired, unseen or skipped.",
            labels=["bandit", "result"],
        )
        rollbacks = CounterMetricFamily(
            "banditd_model_rollbacks",
            "Models that were undone because training gave NaN or infinity.",
            labels=["bandit"],
        )
        for bandit in bandits:
            name, status = [bandit.name], bandit.status
            lag.add_metric(name, bandit.unread_events)
            lag_seconds.add_metric(name, bandit.lag_seconds)
            stopped.add_metric(name, status.error is not None)
            full.add_metric(name, bandit.store_is_full)
            lead.add_metric(name, bandit.clock_lead_seconds)
            pending.add_metric(name, bandit.pending)
            rollbacks.add_metric(name, status.rollbacks)
            rollout.add_metric(name, 0 if bandit.rollout.stopped else bandit.rollout.rollout)
            guard_stop.add_metric(name, bandit.rollout.stopped is not None)
            for metric, is_breached in bandit.breaches.items():
                breached.add_metric([*name, metric], is_breached)
            if bandit.model_age_seconds is not None:
                age.add_metric(name, bandit.model_age_seconds)
            for member, weight in status.committee.items():
                weights.add_metric([*name, member], weight)
            for result in ("learned", "expired", "unseen", "skipped"):
                outcomes.add_metric([*name, result], getattr(status, result))
        of_rollout = rollout, guard_stop, breached
        return [lag, lag_seconds, stopped, full, lead, age, pending, weights, outcomes, rollbacks, *of_rollout]
