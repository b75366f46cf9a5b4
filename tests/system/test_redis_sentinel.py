"""Failovers through real sentinels, and the URL that names them."""

import subprocess
from contextlib import ExitStack, closing, contextmanager

import pytest

from banditd.records import events
from banditd.records.errors import Invalid, Unavailable
from banditd.records.transaction import Append
from banditd.service.settings import Settings
from loadtest.load.ports import free_port
from support.fleet import counted_bandit, lean_server
from support.programs import require
from support.sentinels import SENTINEL_PASSWORD, SERVICE, SentinelServer, Watched
from support.servers import RedisServer, eventually, paused
from support.traffic import Traffic
from support.transactions import commit


def redis_store(url, **settings):
    return closing(Settings(redis_url=url, **settings).open_store())


@contextmanager
def under_load(folder, watched, replicas):
    """Afterwards, all that was acknowledged has been learned once, by processes that never ended."""
    env = {"BANDITD_REDIS_URL": watched.url(), "BANDITD_REDIS_REPLICAS": str(replicas)}
    server = lean_server(folder, "--checkpoint-seconds", 1, env=env)
    decider = lean_server(folder, "--role", "decider", "--store-timeout-ms", 80, env=env)
    with ExitStack() as stack:
        for each in (server, decider):
            stack.callback(each.launch().kill)
        bandit = counted_bandit(server.wait_until_ready())
        decider.wait_until_ready()
        eventually(lambda: decider.http.post("/decide", json={"bandit": bandit.name}).is_success)
        with Traffic([server, decider], bandit) as traffic:
            traffic.flow()
            yield traffic
            traffic.flow()
        traffic.assert_each_reward_is_learned_once()
        assert len(traffic.acknowledged) == traffic.answers.count("logged") and "no answer" not in traffic.answers
        assert server.process.poll() is None and decider.process.poll() is None
        assert not any(word in server.log + decider.log for word in ("Traceback", "learner exited", "hidden"))


def test_nothing_acknowledged_is_lost_when_the_primary_is_killed(tmp_path):
    with Watched(tmp_path) as watched, under_load(tmp_path, watched, replicas=1) as traffic:
        old, new = watched.nodes
        watched.sentinels[0].stop()  # The one that every process has been asking.
        old.stop()
        traffic.wait_for("store_unavailable")
        eventually(lambda: watched.primary() is new)
        old.options += ("--replicaof", "127.0.0.1", new.port)
        old.start()


def test_nothing_acknowledged_is_lost_while_a_replaced_primary_still_takes_writes(tmp_path):
    with Watched(tmp_path, replicas=2) as watched, under_load(tmp_path, watched, replicas=2):
        old = watched.primary()
        watched.fail_over()
        eventually(lambda: watched.primary() is not old and watched.is_followed(watched.primary()))


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with Watched(tmp_path_factory.mktemp("watched")) as running:
        yield running


def test_a_store_leaves_a_replaced_primary_by_itself_and_says_what_a_failover_can_lose(tmp_path):
    with Watched(tmp_path) as watched, redis_store(watched.url()) as store:
        old, new = watched.nodes
        assert "Set it to 1" in "".join(store.cautions())
        # Sentinel can then neither make it a replica nor end its connections, as behind a network partition.
        old.client.execute_command("ACL SETUSER default -slaveof -replicaof -client")
        store.bandits.configure("b", b"{}", revision=0, reset=True)
        old.client.wait(1, 0)
        watched.fail_over()

        def writes_to_the_new_one():
            commit(store, appends=[Append(events.DECISION, 0, b"1")])
            return "cmdstat_evalsha" in new.client.info("commandstats")

        eventually(writes_to_the_new_one)
        assert old.client.info("replication")["role"] == "master"


def test_the_url_gives_the_database_and_a_hung_sentinel_is_passed_over(watched):
    with paused(watched.sentinels[0]), redis_store(watched.url(), redis_replicas=1) as store:
        assert store.bandits.names() == store.arms.bodies("b") == [] and store.cautions() == []
    assert list(watched.primary().client.info("keyspace")) == ["db3"]


@pytest.mark.parametrize(
    ("spoil", "kind", "cause"),
    [
        (lambda each: each.url(service="other"), Unavailable, "'other'.*name in the URL"),
        (lambda each: each.url(password="hidden"), Unavailable, "username-password"),
        (lambda each: each.url(sentinel_password="hidden"), Unavailable, r"no sentinel.*127.0.0.1:\d+.*password"),
        (lambda each: each.url().replace("%2F", "/"), Invalid, "percent-encode"),
        (lambda each: each.url().replace("%26", "&hidden="), Invalid, "Percent-encode"),
        (lambda each: each.url() + "&hidden=1", Invalid, "must look like"),
        (lambda each: each.url().replace(f"/{SERVICE}/3", ""), Invalid, "must look like"),
        (lambda each: each.url().replace(",", ",,"), Invalid, "must look like"),
        (lambda each: f"{each.sentinels[0].url}?password=hidden%2Bwatch%262", Invalid, "leads to a sentinel"),
    ],
    ids=["service", "password", "sentinels", "slash", "ampersand", "option", "no-service", "no-host", "scheme"],
)
def test_a_url_that_cannot_work_is_refused_without_its_passwords(watched, spoil, kind, cause):
    with pytest.raises(kind, match=cause) as refused:
        redis_store(spoil(watched))
    assert "hidden" not in str(refused.value)


def test_tls_reaches_both_the_sentinel_and_the_primary(tmp_path):
    certificate, key, ports = tmp_path / "certificate.pem", tmp_path / "key.pem", (free_port(), free_port())
    words = [require("openssl", "apt-get install openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes"]
    words += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    tls = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    tls += ["--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-port"]
    lines = [f"sentinel monitor {SERVICE} 127.0.0.1 {ports[0]} 1"]
    with RedisServer(tmp_path / "node", *tls, ports[0]), SentinelServer(tmp_path / "sentinel", lines, *tls, ports[1]):
        url = f"rediss+sentinel://127.0.0.1:{ports[1]}/{SERVICE}?sentinel_password=hidden%2Bwatch%262"
        with pytest.raises(Unavailable, match="certificate") as refused:
            redis_store(url)
        assert SENTINEL_PASSWORD not in str(refused.value)
        with redis_store(f"{url}&ssl_ca_certs={certificate}") as store:
            assert store.bandits.configure("b", b"{}", revision=0, reset=True)
