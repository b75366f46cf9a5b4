"""JSON schemas as tables of fields. Each object is written out once, and linked to from everywhere else."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from banditd.records.config import SERVICE_FIELDS

from .markdown import Row, anchor, described, listed, number, paragraphs, table

Schema = dict[str, Any]
FIELDS = ("Field", "Type", "Default", "Meaning")
_DEFAULT = re.compile(r"\s*Default: `([^`]*)`\.$")
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}
_UNIONS = {("string", "boolean", "integer", "number"): "scalar", ("string", "integer"): "id"}
TYPES = (
    "An *id* is a string or an integer, and a *scalar* is a string, a number or a boolean. A *map* is a JSON object "
    "whose keys are names, such as those of arms or metrics. A *time* is a string in ISO 8601."
)
# Headings for the objects whose class's name would not tell a reader what they are.
_HEADINGS = {
    "DescribedArm": "Arm",
    "ArmView": "Arm state",
    "CampaignView": "Campaign state",
    "LoggedOutcome": "Exported row",
    "LoggedArm": "Exported arm",
    "HistoryRow": "Imported row",
    "Placed": "Slot",
    "PolicyChoice": "Policy",
    "FeedbackView": "Accepted feedback",
    "EntryView": "Log entry",
    "Held": "Unit record",
    "Comparisons": "Lifts",
    "ErrorReply": "Error",
    "Group": "Group of arms",
}
# An object's table leaves out the fields that it shares with its base.
_BASES = {
    "BanditView": "BanditConfig",
    "ListedArm": "DescribedArm",
    "ArmView": "ListedArm",
    "CampaignView": "Campaign",
    "GuardrailState": "Evidence",
}


class Home(NamedTuple):
    """Where an object's fields are listed."""

    page: str
    target: str
    label: str


def name_in(schema: Schema) -> str:
    return str(schema["$ref"]).rpartition("/")[2]


def names_in(part: object) -> Iterator[str]:
    """The objects that any part of a schema refers to."""
    if isinstance(part, dict) and "$ref" in part:
        yield name_in(part)
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from names_in(inner)


def heading_of(name: str) -> str:
    return _HEADINGS.get(name) or re.sub(r"(?<!^)(?=[A-Z])", " ", name.removesuffix("View")).capitalize()


def _plural(label: str) -> str:
    noun, *rest = re.split(r"(?= of )", label)
    if noun.endswith(("s", "evidence", "feedback")):
        return label
    return "".join([re.sub("y$", "ie", noun), "s", *rest])


def _bounds_of(schema: Schema) -> str:
    if "minimum" in schema and "maximum" in schema:
        return f"{number(schema['minimum'])} to {number(schema['maximum'])}"
    if most := schema.get("maxItems") or schema.get("maxProperties"):
        return f"{'up to ' * (most != schema.get('minItems'))}{most:,}"
    return ", ".join(f"{words} {number(schema[key])}" for key, words in _BOUNDS.items() if key in schema)


def default_of(value: object) -> str:
    if isinstance(value, float):
        value = int(value) if value == int(value) else float(f"{value:.4g}")
    return "" if value in (None, "") else f"`{json.dumps(value)}`"


class Shapes:
    def __init__(self, document: Schema) -> None:
        self.schemas: dict[str, Schema] = document["components"]["schemas"]
        self.homes: dict[str, Home] = {}

    def within(self, names: Collection[str]) -> list[str]:
        """These objects and all that they hold, each followed by its parts."""
        found: dict[str, None] = {}

        def visit(name: str) -> None:
            if name not in found:
                found[name] = None
                for inner in [*filter(None, [_BASES.get(name)]), *names_in(self.schemas[name])]:
                    visit(inner)

        for name in names:
            visit(name)
        return list(found)

    def give_heading(self, name: str, page: str) -> None:
        self.homes[name] = Home(page, anchor(heading_of(name)), heading_of(name).lower())

    def link(self, name: str, page: str, *, many: bool = False) -> str:
        home = self.homes[name]
        label = _plural(home.label) if many else home.label
        return f"[{label}]({home.page if home.page != page or not home.target else ''}{home.target})"

    def type_of(self, schema: Schema, page: str, *, with_null: bool = False, many: bool = False) -> str:
        """With `many`, it is worded as the items of a list."""
        if "$ref" in schema:
            return self.link(name_in(schema), page, many=many)
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            kinds = [self.type_of(each, page, many=many) for each in branches if each.get("type") != "null"]
            words = " or ".join(kinds + ["null"] * (with_null and len(kinds) < len(branches)))
            for union, name in _UNIONS.items():
                words = words.replace(" or ".join(kind + "s" * many for kind in union), name + "s" * many)
            return words
        if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
            return listed((f"`{value}`" for value in values), "or")
        kind: str = "time" if schema.get("format") == "date-time" else schema.get("type", "any")
        inner, bounds = schema.get("items") or schema.get("additionalProperties"), _bounds_of(schema)
        if isinstance(inner, dict) and inner:
            whole = ("list" if kind == "array" else "map") + "s" * many
            return " ".join(filter(None, [whole, "of", bounds, self.type_of(inner, page, many=True)]))
        return kind.replace("array", "list") + "s" * many + f" ({bounds})" * bool(bounds)

    def row(self, name: str, field: Schema, page: str, *, is_required: bool = False) -> Row:
        """A field that a caller sends. The OpenAPI document has most defaults at the end of their descriptions."""
        text = field.get("description", "")
        default = json.loads(found[1]) if (found := _DEFAULT.search(text)) else field.get("default")
        # An object's own table gives the defaults of its fields.
        shown = "required" if is_required else "" if "$ref" in field else default_of(default)
        return f"`{name}`", self.type_of(field, page), shown, described(name, _DEFAULT.sub("", text))

    def fields(self, name: str, page: str, *, is_sent: bool) -> Iterator[str]:
        schema, rows = self.schemas[name], list[Row]()
        own = self._own_fields(name)
        if base := _BASES.get(name):
            yield f"It has the fields of the {self.link(base, page)}, and these:"
        for key, field in own.items():
            described(f"{name}.{key}", field.get("description"))
            row = self.row(key, field, page, is_required=key in schema.get("required", ()))
            rows.append(row if is_sent else (row[0], self.type_of(field, page, with_null=True), "", row[3]))
        yield table(FIELDS, rows)

    def section(self, name: str, page: str, level: str, *, is_sent: bool) -> Iterator[str]:
        yield f"{level} {heading_of(name)}"
        yield from paragraphs(described(name, self.schemas[name].get("description")))
        yield from self.fields(name, page, is_sent=is_sent)

    def _own_fields(self, name: str) -> dict[str, Schema]:
        def meaning(field: Schema) -> str:
            return _DEFAULT.sub("", field.get("description", ""))

        fields: dict[str, Schema] = self.schemas[name]["properties"]
        if name == "BanditConfig":  # They are in every answer, but nobody can set them.
            return {key: field for key, field in fields.items() if key not in SERVICE_FIELDS}
        if not (base := _BASES.get(name)):
            return fields
        shared = self._own_fields(base) if base == "BanditConfig" else self.schemas[base]["properties"]
        return {
            key: field for key, field in fields.items() if key not in shared or meaning(field) != meaning(shared[key])
        }
