"""prometheus.md, from the server's registry of metrics and the alert rules."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from prometheus_client.metrics import MetricWrapperBase

from banditd.api.metrics import LABELLED_ARMS, LABELLED_BANDITS, OTHER, Metrics
from banditd.service.facade import Service
from banditd.service.settings import Settings

from .markdown import Row, described, from_help, one_line, table

_ALERTS = "deploy/alerts.yml"
_HEADER = ("Metric", "Type", "Labels", "Meaning")
_TEMPLATE = re.compile(r"\{\{ *\$(?:labels\.)?(\w+)[^}]*\}\}")


def _row(family: Any, labels: tuple[str, ...]) -> Row:
    name = family.name + "_total" * (family.type == "counter")
    meaning = from_help(described(name, family.documentation))
    return f"`{name}`", family.type, ", ".join(f"`{label}`" for label in labels), meaning


def _metrics(settings: Settings) -> tuple[list[Row], list[Row]]:
    """A server's own, and those that it reads from the store. A scrape would omit unused labels."""
    metrics, counted, read = Metrics(), list[Row](), list[Row]()
    metrics.watch(Service(settings, metrics))
    collectors: list[Any] = list(metrics._registry._collector_to_names)
    for collector in collectors:
        if isinstance(collector, MetricWrapperBase):
            counted += [_row(family, tuple(collector._labelnames)) for family in collector.describe()]
        else:
            for family in collector.collect():
                (read if "bandit" in family._labelnames else counted).append(_row(family, family._labelnames))
    return counted, read


def _alerts() -> Iterator[str]:
    for group in yaml.safe_load((Path(__file__).parents[3] / _ALERTS).read_text("utf-8"))["groups"]:
        for rule in group["rules"]:
            summary = described(rule["alert"], rule["annotations"].get("summary"))
            wait = f", once this has held for {rule['for']}" if "for" in rule else ""
            yield f"### {rule['alert']}"
            yield _TEMPLATE.sub(lambda found: found[1].upper(), from_help(summary))
            yield f"Severity `{rule['labels']['severity']}`{wait}: `{one_line(rule['expr'])}`"


def page(settings: Settings) -> Iterator[str]:
    counted, read = _metrics(settings)
    yield "# Prometheus metrics"
    yield "`GET /metrics` gives these. They tell whether the service is healthy, not whether a bandit chooses well."
    yield "## Of each server"
    yield (
        f"These cover all workers of one server, so `sum` the counts over servers. A worker labels the first "
        f"{LABELLED_BANDITS} bandits that it sees, and the first {LABELLED_ARMS} arms of each. The rest are `{OTHER}`."
    )
    yield table(_HEADER, counted)
    yield "## Read from the store"
    yield (
        "Every server reports the same figures, so combine them with `max`, not `sum`. They cover the "
        f"{LABELLED_BANDITS} bandits with the most decisions."
    )
    yield table(_HEADER, read)
    yield "## Alerts"
    yield (
        f"`{_ALERTS}` holds these rules. Add it to Prometheus's `rule_files`, and name the scrape job `banditd`. "
        "A word in capitals stands for a label or the value of the alert."
    )
    yield from _alerts()
