"""`banditd export --follow`, as a process, into a folder and into a real S3 server."""

import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import duckdb
import httpx
import pytest
from pyarrow.fs import FileSelector, FileSystem
from pyarrow.parquet import read_table

from loadtest.load.ports import free_port
from support.calls import Bandit
from support.programs import require
from support.servers import Server, clean_environment, eventually

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server([], tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A prefix on SeaweedFS, which needs two ports for each of its four parts."""
    ports = [free_port() for _ in range(8)]
    flags = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    command = [require("weed", "it is conda-forge's seaweedfs"), "server", "-s3", f"-dir={tmp_path}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=32", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"]
    command += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    endpoint = f"127.0.0.1:{ports[0]}"
    location = f"s3://logs/shop?endpoint_override={endpoint}&scheme=http&region=local"

    def is_up():
        assert process.poll() is None, (tmp_path / "weed.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{endpoint}/status", trust_env=False).is_success

    with (
        (tmp_path / "weed.log").open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(is_up)
            FileSystem.from_uri(f"{location}&allow_bucket_creation=true")[0].create_dir("logs")
            yield location
        finally:
            process.kill()


def command_line(*arguments):
    return [sys.executable, "-m", "banditd", *map(str, arguments)]


def run(*arguments):
    return subprocess.run(
        command_line(*arguments), env=clean_environment(), capture_output=True, text=True, timeout=120
    )


@contextmanager
def following(bandit, out, seconds=0.2):
    """It is killed at the end of the block."""
    command = command_line("export", bandit.name, "--url", bandit.server.url, "--follow", "--out", out)
    options = {"env": clean_environment(), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--file-seconds", str(seconds)], **options) as process:
        try:
            assert "Following" in process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def archived(out):
    files, root = FileSystem.from_uri(str(out))
    paths = sorted(each.path for each in files.get_file_info(FileSelector(root, recursive=True)))
    tables = [read_table(path, filesystem=files, columns=["id"]) for path in paths if path.endswith(".parquet")]
    return [id for table in tables for id in table["id"].to_pylist()]


def survives_kills(server, out):
    bandit, done = Bandit(server).put(policy={"name": "uniform"}), threading.Event()

    def play():
        for _ in range(600):
            bandit.play([{"device": "phone"}] * 20)
            if done.wait(0.1):
                return

    (traffic := threading.Thread(target=play)).start()
    try:
        for _ in range(3):
            with following(bandit, out) as process:
                bandit.play([None])
                assert "Wrote" in process.stdout.readline()
    finally:
        done.set()
        traffic.join()
    settled = [row["id"] for row in bandit.outcomes()]
    with following(bandit, out):
        eventually(lambda: len(archived(out)) >= len(settled))
    assert archived(out) == settled
    return len(settled)


def test_a_folder_holds_each_outcome_once_and_is_read_as_it_is(server, tmp_path):
    count = survives_kills(server, tmp_path)
    is_dated = "date = CAST(time AT TIME ZONE 'UTC' AS DATE)"
    query = f"SELECT count(DISTINCT id), bool_or({is_dated}) FROM '{tmp_path}/*/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(count, True)]
    assert (evaluated := run("evaluate", tmp_path, "--policy", "uniform")).returncode == 0, evaluated.stderr
    copy = Bandit(server).put(policy={"name": "uniform"})
    assert (imported := run("import", copy.name, tmp_path, "--url", server.url)).returncode == 0, imported.stderr
    copy.wait_for(imported=count)


def test_a_bucket_holds_each_outcome_once(server, bucket):
    assert survives_kills(server, bucket) > 20


def test_it_goes_on_from_the_files_or_the_bookmark_and_reports_a_gap(server, tmp_path):
    bandit = Bandit(server).put(policy={"name": "uniform"})

    def follow_new(count):
        bandit.play([None] * count)
        with following(bandit, tmp_path) as process:
            assert f"Wrote {count} outcomes" in process.stdout.readline()
            process.terminate()
            assert process.wait(30) == 0
            return process.stderr.read()

    follow_new(2)
    (tmp_path / "_bookmark.json").unlink()
    follow_new(3)
    for day in tmp_path.glob("date=*"):
        shutil.rmtree(day)
    assert follow_new(4) == ""
    bandit.patch("?reset=true")
    assert "ERROR: the archive has a gap" in follow_new(5)
    assert len(list(tmp_path.glob("_gap-*"))) == 1
    refused = run("export", "default", "--url", server.url, "--follow", "--out", tmp_path)
    assert refused.returncode and "Give each bandit a folder" in " ".join(refused.stderr.split())
