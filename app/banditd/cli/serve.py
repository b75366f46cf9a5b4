"""`banditd serve`: its flags are the fields of `Settings`."""

import difflib
import inspect
import logging
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from banditd.records.errors import Invalid
from banditd.server.processes import prepare_process, run_server
from banditd.service.settings import ENV_PREFIX, Settings

log = logging.getLogger(__name__)

_READ_BY_OTHER_COMMANDS = {"DATASETS"}
# What Kubernetes and Docker links set for services named banditd or banditd-something.
_SERVICE_LINK = re.compile(r"(.*_)?(SERVICE_(HOST|PORT.*)|PORT_\d+_(TCP|UDP).*)")
_METAVARS: dict[Any, str] = {
    int: "N",
    int | None: "N",
    float: "N",
    bool: "",
    Path: "DIR",
    Path | None: "FILE",
    Settings.model_fields["role"].annotation: "all|decider|learner",
}


def serve(**flags: str | bool | None) -> None:
    """Run the service. Every flag is also a variable: --data-dir is BANDITD_DATA_DIR."""
    prepare_process()
    _warn_of_misspelt_variables()
    if flags["data_dir"] and flags["redis_url"]:
        raise Invalid("Give --data-dir or --redis-url, not both.")
    if flags["data_dir"]:
        os.environ.pop(f"{ENV_PREFIX}REDIS_URL", None)
    # The environment is how the settings reach the workers and the learner.
    os.environ.update({ENV_PREFIX + name.upper(): str(value) for name, value in flags.items() if value is not None})
    try:
        settings = Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise Invalid(f"--{name.replace('_', '-')} ({ENV_PREFIX}{name.upper()}): {problem['msg']}.") from None
    run_server(settings)


def _warn_of_misspelt_variables() -> None:
    known = {name.upper() for name in Settings.model_fields} | _READ_BY_OTHER_COMMANDS
    for variable, value in os.environ.items():
        name = variable.removeprefix(ENV_PREFIX)
        if name != variable and name not in known and not (_SERVICE_LINK.fullmatch(name) or value.startswith("tcp://")):
            close = difflib.get_close_matches(name, known, 1)
            log.warning(
                "%s is not a setting, and is ignored.%s",
                variable,
                f" Did you mean {ENV_PREFIX}{close[0]}?" if close else "",
            )


def _flag(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    default = False if field.default is None else str(field.default)
    metavar = _METAVARS.get(field.annotation, name.rpartition("_")[2].upper())
    option = typer.Option(f"--{name.replace('_', '-')}", help=field.description, show_default=default, metavar=metavar)
    kind = bool | None if field.annotation is bool else str | None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


_FLAGS = [_flag(name) for name in sorted(Settings.model_fields, key=lambda name: name.startswith("max_"))]
serve.__signature__ = inspect.Signature(_FLAGS)  # type: ignore[attr-defined]
serve.__annotations__ = {flag.name: flag.annotation for flag in _FLAGS}
