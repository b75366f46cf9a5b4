"""commands.md, from the typer app."""

from collections.abc import Iterator
from enum import Enum
from typing import Any, Literal, get_args, get_origin

import typer.main

from banditd.cli.main import app

from .markdown import Row, SharedRows, anchor, described, from_help, listed, paragraphs, table

_HEADER = ("Argument or flag", "Default", "Meaning")


def _value_of(parameter: Any) -> str:
    """What stands for the value in a command line."""
    kind = parameter.type_descriptor.annotation
    if get_origin(kind) is Literal:
        return "|".join(map(str, get_args(kind)))
    if isinstance(kind, type) and issubclass(kind, Enum):
        return "|".join(str(each.value) for each in kind)
    return str(parameter.metavar or ("N" if kind in (int, float) else parameter.name.upper()))


def _is_flag(parameter: Any) -> bool:
    return bool(parameter.opts[0].startswith("-"))


def _usage_of(parameter: Any) -> str:
    if not _is_flag(parameter):
        return _value_of(parameter)
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {_value_of(parameter)}"


def _row(parameter: Any) -> Row:
    if parameter.required:
        default = "required"
    elif isinstance(parameter.show_default, str):
        default = parameter.show_default
    else:
        default = "" if parameter.default is None or parameter.default is False else str(parameter.default)
    return f"`{_usage_of(parameter)}`", default, from_help(described(parameter.opts[0], parameter.help))


def _flags(heading: str, parameters: list[Any], shared: SharedRows) -> Iterator[str]:
    """Each panel of the help has a table. Those of a named panel recur from command to command."""
    panels: dict[str, list[Row]] = {"": []}
    for parameter in parameters:
        panels.setdefault(parameter.rich_help_panel or "", []).append(_row(parameter))
    yield table(_HEADER, panels.pop(""))
    for panel, rows in panels.items():
        yield f"**{from_help(panel)}**"
        yield from shared.of(heading, rows)


def page() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    commands = {f"banditd {name}": command for name, command in group.commands.items() if not command.hidden}
    yield "# Commands"
    own = listed(f"`banditd {flag.opts[0]}`" for flag in group.params)
    yield f"`banditd COMMAND --help` prints the same in a terminal, and {own} prints the version."
    index = [
        (f"[`{heading}`]({anchor(heading)})", from_help(described(heading, command.help)).split(". ")[0].rstrip("."))
        for heading, command in commands.items()
    ]
    yield table(("Command", "What it does"), index)
    shared = SharedRows(_HEADER)
    for heading, command in commands.items():
        parameters = [each for each in command.params if not each.hidden]
        usage = [heading, *(_usage_of(each) for each in parameters if each.required), "[FLAGS]"]
        yield from (f"## {heading}", f"```text\n{' '.join(usage)}\n```")
        yield from map(from_help, [*paragraphs(command.help), *paragraphs(command.epilog)])
        if command.name == "serve":
            yield "[Server settings](server-settings.md) lists its flags."
        else:
            yield from _flags(heading, parameters, shared)
