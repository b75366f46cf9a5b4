"""The examples in a page of docs/, pointed at a test's server."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.programs import require
from support.servers import Server, clean_environment

API_KEY, ADMIN_KEY = "caller-key", "admin-key"
KEYS = {"BANDITD_API_KEY": API_KEY, "BANDITD_ADMIN_KEY": ADMIN_KEY}
_DOCS = Path(__file__).parents[2] / "docs"


def keyed_server(folder, *flags):
    return Server(["--data-dir", folder / "data", *flags], folder, KEYS)


def examples(page, language, server, section=None):
    text = (_DOCS / page).read_text(encoding="utf-8").replace("localhost:8000", f"127.0.0.1:{server.port}")
    text = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0] if section else text
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_shell(script, folder=None):
    require("curl", "apt-get install curl")
    command = [require("bash", "apt-get install bash"), "-euo", "pipefail", "-c", script]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = clean_environment(KEYS | {"no_proxy": "127.0.0.1", "PATH": path})
    return subprocess.run(
        command, env=env, cwd=folder, stdout=subprocess.PIPE, text=True, check=True, timeout=180
    ).stdout
