"""The recipe of docs/history.md, run as it stands."""

import json
import shlex
import sys

from support.examples import ADMIN_KEY, examples, keyed_server, run_shell


def test_two_files_become_a_home_page_row_and_a_row_of_similar_items(tmp_path):
    with keyed_server(tmp_path) as server:
        for name, text in zip(["products.csv", "orders.csv"], examples("history.md", "csv", server), strict=True):
            (tmp_path / name).write_text(text)
        load, home, similar, event = examples("history.md", "bash", server)
        said = run_shell(f'banditd() {{ {shlex.quote(sys.executable)} -m banditd "$@"; }}\n{load}', tmp_path)
        assert said.endswith("shop recorded 9 events.\n")
        for script, liked, best in [(home, "tin", "flour"), (similar, "tent", "stove")]:
            row = json.loads(run_shell(script))
            assert len(row["slate"]) == 3 and max(row["probabilities"], key=row["probabilities"].get) == best
            assert row["because"][best] == [liked]
        assert "tent" not in row["probabilities"]
        assert json.loads(run_shell(event)) == {"status": "accepted"}
        eve = server.http.get("/units/eve", headers={"authorization": f"Bearer {ADMIN_KEY}"}).json()
        assert eve["bandits"]["shop"]["liked"] == ["tent", "tin"]
