"""routes.md, from the OpenAPI document."""

from collections.abc import Iterator
from typing import NamedTuple

from banditd.api.personalizer import routes as personalizer
from banditd.api.personalizer.configuration import BANDIT

from . import bandit_settings
from .markdown import Row, SharedRows, anchor, described, paragraphs, table
from .shapes import TYPES, Home, Schema, Shapes, names_in

PAGE = "routes.md"
_INTRODUCTION = """\
Most programs need three routes: `PUT /bandits/{name}` once, then `/decide` and `/reward` for each visitor.

- A body is read as JSON, whatever its `Content-Type`. An unknown field or a value of the wrong type is refused.
- Where the server has keys, send one as `Authorization: Bearer KEY`. An admin's key can do all that a caller's can.
- [Errors](errors.md) lists the error codes and the limits. [Objects](#objects) has the parts of bodies and answers.
- A running server has the dashboard at `/`, an interactive form of this page at `/docs`, and `/openapi.json`."""
_OFREP = "POST /ofrep/v1/evaluate/flags/{bandit}"
_KEYS = {
    "none": "none",
    "caller": "caller",
    "admin": "admin",
    "public": "caller, or none with `public_reward`",
    "teams": "none, or caller with a keys file",
}
_FILE = "application/octet-stream"
# These are listed under Objects even though a route takes or gives them whole.
_APART = ("LoggedOutcome",)


class _Route(NamedTuple):
    heading: str
    operation: Schema

    @property
    def body(self) -> Schema:
        return dict(self.operation.get("requestBody", {}).get("content", {}))

    @property
    def answer(self) -> Schema:
        return dict(self.operation["responses"]["200"]["content"])


def _routes_in(document: Schema) -> list[_Route]:
    """By tag. A path's GET comes first, so that it is where the answer is written out."""
    routes = [
        _Route(f"{method.upper()} {path}", operations[method])
        for path, operations in document["paths"].items()
        for method in sorted(operations, key=lambda method: method != "get")
    ]
    tags = list(dict.fromkeys(route.operation["tags"][0] for route in routes))
    return sorted(routes, key=lambda route: tags.index(route.operation["tags"][0]))


def _place(routes: list[_Route], shapes: Shapes) -> list[str]:
    """Gives every object a home, and returns those that need a heading on this page."""
    bandit_settings.place(shapes)
    whole = []
    for route in routes:
        for label, content in ("body", route.body), ("answer", route.answer):
            for name in names_in(content):
                whole.append(name)
                if name not in shapes.homes and name not in _APART:
                    shapes.homes[name] = Home(PAGE, anchor(route.heading), f"{label} of {route.heading}")
    apart = [name for name in shapes.within(whole) if name not in shapes.homes]
    for name in apart:
        shapes.give_heading(name, PAGE)
    return apart


def _content(route: _Route, label: str, content: Schema, shapes: Shapes) -> Iterator[str]:
    names = list(names_in(content))
    for name in names:
        if shapes.homes[name].target != anchor(route.heading):
            yield f"**{label}:** see the {shapes.link(name, PAGE)}."
            continue
        which = shapes.schemas[name]["description"] if len(names) > 1 else ""
        yield f"**{label}** {which[:1].lower()}{which[1:-1]}".rstrip()
        yield from shapes.fields(name, PAGE, is_sent=label == "Body")
    if _FILE in content:
        yield f"**{label}:** the model's file."


def _parameter(parameter: Schema, shapes: Shapes) -> Row:
    name, field = parameter["name"], parameter["schema"] | {"description": parameter.get("description", "")}
    row = shapes.row(name, field, PAGE, is_required=parameter["required"])
    return (f"`{name.title()}`", "header", "", row[3]) if parameter["in"] == "header" else (f"`?{name}`", *row[1:])


def _other_protocols() -> Iterator[str]:
    yield f"## {_OFREP}"
    yield (
        "OpenFeature's remote protocol. A flag is a bandit, its value is an arm, and the context's `targetingKey` is "
        "the unit. It takes a caller's or an admin's key. Bodies and errors are the protocol's own."
    )
    yield "## Personalizer routes"
    yield (
        f"Azure Personalizer's API, with its own bodies and errors. Each path follows `/personalizer/v1.0` for the "
        f"bandit `{BANDIT}`, or `/bandits/NAME/personalizer/v1.0` for another. Any version number works. "
        f"The key may be sent as `{personalizer._KEY_HEADER}`."
    )
    rows = [
        (f"`{method} {path}`", route.needs.name.lower(), described(path, route.handle.__doc__))
        for path, methods in personalizer._ROUTES.items()
        for method, route in methods.items()
    ]
    yield table(("Route", "Key", "What it does"), rows)


def page(document: Schema, shapes: Shapes) -> Iterator[str]:
    routes = _routes_in(document)
    apart = _place(routes, shapes)
    yield from ("# Routes", _INTRODUCTION, TYPES)
    index: list[Row] = [
        (f"[`{heading}`]({anchor(heading)})", _KEYS[operation["x-key"]], operation["summary"])
        for heading, operation in routes
    ]
    index += [
        (f"[`{_OFREP}`]({anchor(_OFREP)})", "caller", "Evaluate a flag for OpenFeature"),
        ("[`/personalizer/...`](#personalizer-routes)", "caller or admin", "Stand in for Azure Personalizer"),
    ]
    yield table(("Route", "Key", "What it does"), index)
    parameters = SharedRows(("Parameter", "Type", "Default", "Meaning"))
    for route in routes:
        key, *notes = paragraphs(route.operation["description"])
        yield from (f"## {route.heading}", f"{route.operation['summary']}. {key}", *notes)
        named = [each for each in route.operation.get("parameters", ()) if each["in"] != "path"]
        yield from parameters.of(route.heading, [_parameter(each, shapes) for each in named])
        yield from _content(route, "Body", route.body, shapes)
        yield from _content(route, "Answer", route.answer, shapes)
    yield from _other_protocols()
    yield "## Objects"
    sent = set(shapes.within([name for route in routes for name in names_in(route.body)]))
    for name in apart:
        yield from shapes.section(name, PAGE, "###", is_sent=name in sent - bandit_settings.read_only(shapes))
