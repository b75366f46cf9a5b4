"""What the command says of itself."""

import tomllib
from pathlib import Path
from typing import get_args

from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.service.settings import Settings


def output(*arguments):
    result = CliRunner().invoke(app, arguments, env={"COLUMNS": "200"})
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert output("--version") == f"banditd {project['version']}\n"


def test_serve_names_its_roles_and_shows_no_value_for_a_switch():
    shown = output("serve", "-h")
    assert "|".join(get_args(Settings.model_fields["role"].annotation)) in shown
    assert "UNAUTHENTICATED" not in shown
