import pytest
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.records.errors import Invalid
from support.canned_server import canned_server


@pytest.mark.parametrize(
    "line", ["evaluate {}", "report {}", "replay {} --label x", "apply {} {}", "arms b {} {}", "import b {} {}"]
)
def test_a_url_in_place_of_a_file_is_refused_and_not_shown(line):
    with canned_server(lambda *_: (500, b"")) as url, pytest.raises(Invalid, match="not a URL") as raised:
        arguments = line.format("s3://key:se/cret@bucket/log", f"--url {url}").split()
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "cret" not in str(raised.value)
