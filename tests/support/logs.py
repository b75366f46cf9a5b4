"""Logs to read, and the commands that read them."""

import json
from datetime import UTC, datetime

import numpy as np
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.records.logged import FORMAT, LoggedOutcome
from support.calls import ARMS


def outcome(**fields):
    return LoggedOutcome(**{"format": FORMAT, "arms": ARMS, "arm": "red", "reward": 1.0} | fields)


def colours(count, **fields):
    """Arms drawn with unequal chances. The visitor's favourite colour pays 1."""
    rng, chances = np.random.default_rng(0), [0.5, 0.3, 0.2]
    drawn = zip(rng.integers(3, size=count), rng.choice(3, size=count, p=chances), strict=True)
    return [
        outcome(
            **{
                "id": f"decision-{number}",
                "time": datetime.fromtimestamp(1.7e9 + number, UTC),
                "context": {"favourite": ARMS[favourite]},
                "arm": ARMS[arm],
                "propensity": chances[arm],
                "probabilities": chances,
                "reward": float(arm == favourite),
            }
            | fields
        )
        for number, (favourite, arm) in enumerate(drawn)
    ]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def evaluated(path, *policies, flags=()):
    named = [part for policy in policies for part in ("--policy", policy)]
    return [json.loads(line) for line in command("evaluate", path, "--json", *named, *flags).stdout.splitlines()]
