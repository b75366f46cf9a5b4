"""server-settings.md, from `Settings` and the chart's values."""

from collections.abc import Iterator
from pathlib import Path

from banditd.records.limits import Limits
from banditd.service.settings import ENV_PREFIX, Settings
from generator.markdown import Row, described, from_help, table
from generator.shapes import Schema, bounds_of

_VALUES = "deploy/helm/banditd/values.yaml"


def _row(name: str, field: Schema) -> Row:
    default = field.get("default")
    shown = "none" if default is None else "off" if default is False else f"`{default}`"
    is_limit = name in Limits.model_fields
    meaning = "See [Limits](errors.md#limits)." if is_limit else from_help(described(name, field.get("description")))
    if "maximum" in (bounded := field.get("anyOf", [field])[0]) and not name.endswith("port"):
        meaning += f" It takes {bounds_of(bounded)}."
    return f"`--{name.replace('_', '-')}`", f"`{ENV_PREFIX}{name.upper()}`", shown, meaning


def page() -> Iterator[str]:
    yield "# Server settings"
    yield (
        "Each setting of `banditd serve` is a flag and an environment variable. If both are given, the flag wins. "
        "Give keys and passwords as variables, since other users of the machine can read a command line."
    )
    fields = Settings.model_json_schema()["properties"]
    names = sorted(fields, key=lambda name: name in Limits.model_fields)
    yield table(("Flag", "Variable", "Default", "Meaning"), [_row(name, fields[name]) for name in names])
    yield "## Chart values"
    yield f"These are the Helm chart's values with their defaults, as in `{_VALUES}`."
    yield f"```yaml\n{(Path(__file__).parents[3] / _VALUES).read_text('utf-8').strip()}\n```"
