"""The ports that tests and benchmarks give to their servers."""

import socket
import subprocess
import sys

from loadtest.load.ports import free_port

# More than a process has, so that each of its ports is seen.
PICKS = 500


def test_two_processes_never_get_the_same_port(pytestconfig):
    own = {free_port() for _ in range(PICKS)}
    program = f"from loadtest.load.ports import free_port; print(*(free_port() for _ in range({PICKS})))"
    others = set(map(int, subprocess.check_output([sys.executable, "-c", program], cwd=pytestconfig.rootpath).split()))
    assert min(len(own), len(others)) > 100
    assert not own & others


def test_the_system_picks_its_own_ports_from_above_them():
    highest = max(free_port() for _ in range(PICKS))
    for _ in range(PICKS):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            assert listener.getsockname()[1] > highest


def test_a_port_in_use_is_passed_over():
    taken = free_port()
    with socket.create_server(("127.0.0.1", taken)):
        assert taken not in {free_port() for _ in range(PICKS)}
