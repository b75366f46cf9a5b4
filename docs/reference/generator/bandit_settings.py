"""bandit-settings.md, from `BanditConfig` and the policies' parameters."""

from collections.abc import Iterator

from banditd.policies.registry import POLICIES
from banditd.records.config import SERVICE_FIELDS

from .markdown import SharedRows, described, paragraphs
from .shapes import TYPES, Home, Shapes, names_in

PAGE = "bandit-settings.md"
_CONFIG = "BanditConfig"
# Arms and campaigns have routes of their own, and are described beside those.
_PARTS = ("Feedback", "Cap", "Guardrail", "Ramp", "PolicyChoice")


def place(shapes: Shapes) -> None:
    shapes.homes[_CONFIG] = Home(PAGE, "", "bandit settings")
    for name in _PARTS:
        shapes.give_heading(name, PAGE)


def read_only(shapes: Shapes) -> set[str]:
    """The objects within a bandit's settings that only the service writes."""
    fields = shapes.schemas[_CONFIG]["properties"]
    return set(shapes.within(list(names_in([fields[name] for name in SERVICE_FIELDS]))))


def page(shapes: Shapes) -> Iterator[str]:
    yield "# Bandit settings"
    yield (
        "These are the fields of [`PUT /bandits/{name}`](routes.md#put-banditsname) and of its PATCH, and the keys of "
        "a table `[bandits.NAME]` in a config file. Each is optional."
    )
    yield TYPES
    yield from shapes.fields(_CONFIG, PAGE, is_sent=True)
    for name in _PARTS:
        yield from shapes.section(name, PAGE, "##", is_sent=True)
    parameters = SharedRows(("Parameter", "Type", "Default", "Meaning"))
    for name, policy in POLICIES.items():
        fields = policy.parameters_type.model_json_schema()["properties"]
        yield f"### {name}"
        yield described(name, paragraphs(policy.__doc__)[0])
        yield from parameters.of(name, [shapes.row(key, field, PAGE) for key, field in fields.items()])
