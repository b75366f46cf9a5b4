"""A catalogue as JSON lines: arms as the API takes or lists them, or flat objects."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from banditd.offline.catalogue.base import Flags, Source
from banditd.offline.catalogue.fields import CAMPAIGN, check_campaign_rules, rule_fields, rules_among
from banditd.offline.catalogue.near_rules import NearRules
from banditd.offline.tables.batch import listed, matching
from banditd.offline.tables.json_lines import UNREADABLE, explained, numbered_lines
from banditd.offline.tables.structures import items_in
from banditd.records.errors import Invalid, quoted

# The API lists these beside an arm's fields.
_REPORTED = ("spent", "share", "resting")
_REPORTED_OF_CAMPAIGN = ("spent", "arm_count")


class JsonLinesSource(Source):
    def __init__(self, path: Path, flags: Flags) -> None:
        super().__init__(path, flags)
        if flags.categorical or flags.numeric or flags.decimal or flags.date_order:
            raise Invalid(
                f"{path} is JSON, whose values have their own types. Leave out --categorical, --numeric, --decimal "
                "and --dates."
            )
        keys = self._keys() if flags.ignore or flags.lists else set()
        self._ignored, self._lists = (
            {key for text in texts for part in text.split(",") for key in matching(keys, part.strip())}
            for texts in (flags.ignore, flags.lists)
        )
        self._near_rules = NearRules()
        self._rules: dict[str, Any] = {}
        self._features: dict[str, Any] = {}

    def notes(self) -> Iterator[str]:
        kinds = {"Rules": self._rules, "Features": self._features}
        yield from (f"{kind}: {listed(list(names))}" for kind, names in kinds.items() if names)
        yield from self._near_rules.warnings('put the features in an object, "features"')

    def _records(self) -> Iterator[tuple[int, Any]]:
        for line, text in numbered_lines(self.path):
            try:
                yield line, msgspec.json.decode(text)
            except UNREADABLE as error:
                raise self.fault(line, None, f"{explained(error)}.") from None

    def _keys(self) -> set[str]:
        """A line may leave out a key, so only the whole file tells which ones a flag names."""
        records = (record for _, record in self._records() if isinstance(record, dict))
        objects = (each for record in records for each in (record, record.get("features")) if isinstance(each, dict))
        return {key for each in objects for key in each}

    def arms(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, record in self._records():
            if not isinstance(record, dict):
                yield line, {"id": record}
                continue
            keys = [self.flags.id] if self.flags.id in record else matching(record, self.flags.id)
            if len(keys) != 1:
                problem = f"no {quoted(self.flags.id)} among {listed(list(record))}. Name the id's key with --id."
                raise self.fault(line, None, problem)
            arm_id = record.pop(keys[0])
            try:
                yield line, self._fields(self._kept(record)) | {"id": arm_id}
            except Invalid as error:
                raise self.fault(line, arm_id, error) from None

    def _fields(self, record: dict[str, Any]) -> dict[str, Any]:
        if self.flags.campaigns:
            if all(name in record for name in _REPORTED_OF_CAMPAIGN):
                record = {name: value for name, value in record.items() if name not in _REPORTED_OF_CAMPAIGN}
            check_campaign_rules(record)
        names = rules_among(record)
        is_flat = "features" not in record and not all(name in record for name in _REPORTED)
        shared = names.pop(CAMPAIGN) if is_flat and CAMPAIGN in names else None
        self._rules |= dict.fromkeys(names.values())
        fields = rule_fields({rule: record.pop(name) for rule, name in names.items()}, self.flags.zone)
        if shared and not isinstance(record[shared], dict | list | bool):
            self._rules[shared] = None
            fields[CAMPAIGN] = _campaign_id(record[shared])
        if not is_flat:
            # Any other key is passed on, to be refused as a misspelling.
            fields |= {name: value for name, value in record.items() if name not in _REPORTED}
        elif record:
            fields["features"] = record
            for name, value in record.items():
                self._near_rules.notice(name, [value])
        if isinstance(fields.get("features"), dict):
            fields["features"] = self._kept(fields["features"])
            self._features |= fields["features"]
        return fields

    def _kept(self, record: dict[str, Any]) -> dict[str, Any]:
        """Without what `--ignore` names, and with what `--list` names split."""
        if not (self._ignored or self._lists):
            return record
        return {
            name: items_in(value) if value and name in self._lists else value
            for name, value in record.items()
            if name not in self._ignored
        }


def _campaign_id(value: str | float | None) -> str | int | None:
    """pandas writes 7 as 7.0 in a column that has gaps."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return None if value == "" else value
