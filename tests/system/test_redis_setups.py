"""A live server on Redis Cluster, on Valkey with a replica, and on a Redis locked down like a managed one."""

import secrets
import subprocess
import time
from contextlib import ExitStack, closing
from urllib.parse import quote, urlsplit

import pytest
import redis

from banditd.records.transaction import Transaction
from banditd.service.settings import Settings
from loadtest.load.ports import free_port
from support.calls import refusal
from support.fleet import counted_bandit, lean_server, refused_start
from support.programs import require
from support.servers import RedisServer, eventually, paused
from support.traffic import Traffic

QUICK_SYNC = ("--repl-diskless-sync-delay", 0)
SLOTS = 16384


def follows(replica, primary):
    """Whether the replica confirms the primary's writes."""
    replicas = primary.client.info("replication")
    return replica.client.info("replication").get("master_link_status") == "up" and (
        replicas.get("slave0", {}).get("state") == "online"
    )


def cluster_command(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def move_slot(key, source, target):
    slot = cluster_command(source, "KEYSLOT", key)
    cluster_command(target, "SETSLOT", slot, "IMPORTING", cluster_command(source, "MYID"))
    cluster_command(source, "SETSLOT", slot, "MIGRATING", cluster_command(target, "MYID"))
    while keys := cluster_command(source, "GETKEYSINSLOT", slot, 3):
        source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)
        time.sleep(0.05)
    for node in (target, source):
        cluster_command(node, "SETSLOT", slot, "NODE", cluster_command(target, "MYID"))


@pytest.fixture
def cluster(tmp_path):
    """Three primaries, each paired with its replica."""
    with ExitStack() as stack:
        nodes, buses = [], []
        for number in range(6):
            buses.append(free_port())
            options = ("--cluster-enabled", "yes", "--cluster-port", buses[-1], "--cluster-node-timeout", 3000)
            nodes.append(stack.enter_context(RedisServer(tmp_path / f"node-{number}", *options, *QUICK_SYNC)))
        pairs = list(zip(nodes[:3], nodes[3:], strict=True))
        for share, (primary, _) in enumerate(pairs):
            cluster_command(primary, "SET-CONFIG-EPOCH", share + 1)
            cluster_command(primary, "ADDSLOTSRANGE", share * SLOTS // 3, (share + 1) * SLOTS // 3 - 1)
        for node in nodes[1:]:
            cluster_command(node, "MEET", "127.0.0.1", nodes[0].port, buses[0])
        eventually(lambda: all(b"cluster_state:ok" in cluster_command(node, "INFO") for node in nodes))
        for primary, replica in pairs:
            cluster_command(replica, "REPLICATE", cluster_command(primary, "MYID"))
        eventually(lambda: all(follows(replica, primary) for primary, replica in pairs))
        eventually(lambda: all(cluster_command(node, "NODES").count(b"slave") == 3 for node in nodes))
        yield pairs


def test_a_cluster_loses_nothing_when_a_slot_moves_or_a_replica_takes_over(cluster, tmp_path):
    primary, replica = cluster[0]
    with (
        lean_server(tmp_path, "--redis-url", primary.url, "--redis-replicas", 1, "--checkpoint-seconds", 1) as server,
        lean_server(tmp_path, "--redis-url", primary.url, "--role", "decider") as unconfirmed,
    ):
        bandits = [counted_bandit(server, name, arms=["x", {"id": "y", "features": {"size": 2}}]) for name in "abc"]
        assert all(node.client.keys("banditd:{[abc]}:log") for node, _ in cluster)
        unaware = Settings(redis_url=primary.url, redis_replicas=1).open_store()
        with closing(unaware), Traffic([server, unconfirmed], *bandits) as before:
            before.flow()
            move_slot("c", cluster[1][0], cluster[2][0])
            assert unaware.records.commit("c", Transaction(revision=0)).revision
            before.flow()
        before.assert_each_reward_is_learned_once()

        for bandit in bandits:
            bandit.server.http.patch(bandit.path, json={}, params={"reset": True}).raise_for_status()
        with Traffic([server], *bandits) as traffic:
            traffic.flow()
            primary.stop()
            eventually(lambda: replica.client.info("replication")["role"] == "master")
            primary.start()
            traffic.flow()
        traffic.assert_each_reward_is_learned_once()
        eventually(lambda: unconfirmed.http.post("/decide", json={"bandit": "b"}).json()["logged"])
        assert "Traceback" not in server.log + unconfirmed.log


def test_on_valkey_an_acknowledgement_waits_for_the_replica_and_outlives_a_failover(tmp_path):
    def valkey(name, *options):
        return RedisServer(tmp_path / name, *QUICK_SYNC, *options, program="valkey-server")

    with valkey("old") as old, valkey("new", "--replicaof", "127.0.0.1", old.port) as new:
        eventually(lambda: follows(new, old))
        address = old.port
        with lean_server(tmp_path, "--redis-url", old.url, "--redis-replicas", 1, "--checkpoint-seconds", 1) as server:
            bandit = counted_bandit(server)
            with Traffic([server], bandit) as traffic:
                traffic.flow()
                decision = bandit.decide()
                with paused(new):
                    # The second try finds the first on the primary, and must not take that for safety.
                    for _ in range(2):
                        status, _, message = refusal(bandit.try_reward(decision, 5))
                        assert status == 503 and ("redis_replicas" in message or "in time" in message)
                    assert not bandit.decide()["logged"]
                eventually(lambda: bandit.try_reward(decision, 5).json() == {"status": "duplicate"})
                traffic.acknowledged.append((bandit.name, decision["arm"], 5))
                traffic.flow()

                # As in a managed failover, the address moves while the old primary keeps its connections, read-only.
                new.client.replicaof("no", "one")
                old.client.config_set("port", free_port())
                old.client.replicaof("127.0.0.1", address)
                new.client.config_set("port", address)
                traffic.flow()
            traffic.assert_each_reward_is_learned_once()


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    """The password, and a URL with a place for it."""
    folder, port, password = tmp_path_factory.mktemp("managed"), free_port(), f"12/hidden@{secrets.token_hex(4)}"
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = [require("openssl", "apt-get install openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    options += ["--requirepass", password, "--rename-command", "CONFIG", "", "--maxmemory-policy", "volatile-lru"]
    with RedisServer(folder, *options) as node:
        yield node, password, f"rediss://default:{{}}@127.0.0.1:{port}/0?ssl_ca_certs={certificate}"


def test_tls_a_password_and_no_config_command(managed, tmp_path):
    node, password, form = managed
    url = form.format(quote(password, safe=""))
    with redis.Redis.from_url(url) as client, pytest.raises(redis.ResponseError, match="unknown command"):
        client.config_get("maxmemory")
    with lean_server(tmp_path, env={"BANDITD_REDIS_URL": url}) as server:
        bandit = counted_bandit(server)
        with Traffic([server], bandit) as traffic:
            traffic.flow()
            decision = bandit.decide({"email": "hidden"})
            node.stop()
            refused = bandit.try_reward(decision, 1)
            assert not bandit.decide({"email": "hidden"})["logged"]
            node.start()
            traffic.flow()
        traffic.assert_each_reward_is_learned_once()
        assert refused.status_code == 503
        assert "maxmemory-policy is volatile-lru" in server.log
        assert "hidden" not in server.log + refused.text + server.http.get("/metrics").text


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda url: url.format("hidden-and-wrong"), "password"),
        (lambda url: url.format("hidden").partition("?")[0], "certificate"),
        # Read as it stands, this has the user's name for a host and the start of the password for a port.
        (lambda url: url.replace("default", "127.0.0.1").format(f"{urlsplit(url).port}/hidden"), "percent-encode"),
    ],
    ids=["password", "certificate", "unescaped"],
)
def test_a_redis_url_that_cannot_work_is_refused_without_its_password(managed, tmp_path, spoil, cause):
    error = refused_start(tmp_path, "--redis-url", spoil(managed[2]))
    assert cause in error and "hidden" not in error


def test_a_server_that_needs_a_missing_command_gives_up_in_one_line(tmp_path):
    with RedisServer(tmp_path / "redis", "--rename-command", "WAIT", "") as node:
        assert "redis_replicas needs WAIT" in refused_start(tmp_path, "--redis-url", node.url, "--redis-replicas", 1)
