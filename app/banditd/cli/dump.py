"""`banditd dump`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from banditd.cli import options
from banditd.records.errors import Invalid


def dump(
    name: options.BanditName,
    url: options.ServerUrl,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Where to write it.", show_default="print it")
    ] = None,
    live: Annotated[bool, Option("--live", help="Also write the rollout, and what is paused.")] = False,
) -> None:
    """Write a bandit's settings, campaigns and arms as a TOML file, for `banditd apply`.

    The file has no model, counts or spend. Equal bandits give equal files.
    """
    from banditd.offline.connection import connect
    from banditd.offline.settings.definition import fetch
    from banditd.offline.settings.dump import dumped

    with connect(url) as client:
        bandit = fetch(client, name)
    text = dumped(name, bandit, live=live).encode()
    if output is None:
        sys.stdout.buffer.write(text)
    else:
        try:
            output.write_bytes(text)
        except OSError as error:
            raise Invalid(f"Cannot write {output}: {error.strerror}.") from None
    paused = sum(each.get("enabled") is False for each in (*bandit.campaigns.values(), *bandit.arms.values()))
    if paused and not live:
        print(f"Paused arms and campaigns: {paused:,}. The file says so only with --live.", file=sys.stderr)
