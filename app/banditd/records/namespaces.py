"""Personalizer's lists of feature objects as one context."""

from collections import defaultdict
from typing import Any


def merged(objects: list[dict[str, Any]] | None) -> dict[str, Any]:
    """Where a name recurs, objects merge, strings become a set, and other values are numbered: `price#2`."""
    by_name = defaultdict(list)
    for members in objects or ():
        for name, value in members.items():
            if not name.startswith("_") and value is not None:
                by_name[name].append(value)
    features: dict[str, Any] = {}
    for name, values in by_name.items():
        first, *others = _combined(values)
        features[name], number = first, 1
        for value in others:
            number += 1
            while f"{name}#{number}" in by_name:
                number += 1
            features[f"{name}#{number}"] = value
    return features


def _combined(values: list[Any]) -> list[Any]:
    namespaces, texts, others = [], [], []
    for value in values:
        if isinstance(value, dict):
            namespaces.append(value)
        elif isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            namespaces += value
        elif isinstance(value, str):
            texts.append(value)
        else:
            others.append(value)
    if texts:
        others.insert(0, texts if len(texts) > 1 else texts[0])
    return [merged(namespaces), *others] if namespaces else others
