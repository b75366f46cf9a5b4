"""server-settings.md, from `Settings` and the chart's values."""

from collections.abc import Iterator
from pathlib import Path

from banditd.records.limits import Limits
from banditd.service.settings import ENV_PREFIX, Settings

from .markdown import Row, described, from_help, table
from .shapes import Schema

_HEADER = ("Flag", "Variable", "Default", "Meaning")
_VALUES = "deploy/helm/banditd/values.yaml"


def _row(name: str, field: Schema) -> Row:
    default = field.get("default")
    shown = "none" if default is None else "off" if default is False else f"`{default}`"
    meaning = from_help(described(name, field.get("description")))
    return f"`--{name.replace('_', '-')}`", f"`{ENV_PREFIX}{name.upper()}`", shown, meaning


def page() -> Iterator[str]:
    yield "# Server settings"
    yield (
        "Each setting of `banditd serve` is a flag and an environment variable. If both are given, the flag wins. "
        "Give keys and passwords as variables, since other users of the machine can read a command line."
    )
    fields = Settings.model_json_schema()["properties"]
    rows = {name: _row(name, field) for name, field in fields.items()}
    yield table(_HEADER, [row for name, row in rows.items() if name not in Limits.model_fields])
    yield "These set the sizes that a request may have. [Limits](errors.md#limits) says what each one bounds."
    yield table(_HEADER[:3], [rows[name][:3] for name in Limits.model_fields])
    yield "## Chart values"
    yield f"These are the Helm chart's values with their defaults, as in `{_VALUES}`."
    yield f"```yaml\n{(Path(__file__).parents[3] / _VALUES).read_text('utf-8').strip()}\n```"
