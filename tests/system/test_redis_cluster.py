"""A Redis Cluster that loses a node, moves a slot or speaks TLS, and what managed services need of the store."""

import re
import subprocess
from contextlib import ExitStack, closing, contextmanager
from itertools import count, islice

import pytest
from redis.commands.core import ScanCommands
from redis.crc import key_slot

from banditd.records import events
from banditd.records.errors import Invalid, Unavailable
from banditd.records.transaction import Append, Put
from banditd.service.settings import Settings
from banditd.store.base import EventWrite, Moving
from banditd.store.redis.scripts import _OWN_KEYS
from loadtest.load.ports import free_port
from support.calls import refusal
from support.fleet import counted_bandit, lean_server, metric
from support.programs import require
from support.servers import RedisServer, eventually, paused
from support.traffic import Traffic
from support.transactions import commit

SLOTS = 16384
SHARED_KEYS = ("banditd:bandits", "banditd:heartbeats", "default")


def redis_store(url, **settings):
    return Settings(redis_url=url, **settings).open_store()


def command(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def node_number(key):
    """The first node holds all that the bandits share, so that its loss is the worst."""
    slot = key_slot(key.encode())
    return 0 if slot in {key_slot(shared.encode()) for shared in SHARED_KEYS} else slot * 3 // SLOTS


def names_on(number):
    return (name for name in map("b{}".format, count()) if node_number(name) == number)


def name_on(number):
    return next(names_on(number))


@contextmanager
def three_primaries(folder, own_options=lambda number: ()):
    with ExitStack() as stack:
        nodes, buses = [], [free_port() for _ in range(3)]
        shared = {key_slot(key.encode()) for key in SHARED_KEYS}
        for number, bus in enumerate(buses):
            options = ["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", 3000]
            options += ["--cluster-require-full-coverage", "no", *own_options(number)]
            node = stack.enter_context(RedisServer(folder / f"node-{number}", *options))
            command(node, "SET-CONFIG-EPOCH", number + 1)
            command(node, "ADDSLOTS", *(s for s in range(SLOTS) if (0 if s in shared else s * 3 // SLOTS) == number))
            nodes.append(node)
        for node in nodes[1:]:
            command(node, "MEET", "127.0.0.1", nodes[0].port, buses[0])
        eventually(lambda: all(is_whole(node) for node in nodes))
        yield nodes


def is_whole(node):
    info = command(node, "INFO")
    return b"cluster_state:ok" in info and f"cluster_slots_ok:{SLOTS}".encode() in info


@contextmanager
def killed(node):
    node.stop()
    try:
        yield
    finally:
        node.start()


@pytest.mark.parametrize("fault", [killed, paused])
def test_the_bandits_on_other_nodes_go_on_while_one_is_down(tmp_path, fault):
    with three_primaries(tmp_path) as nodes, lean_server(tmp_path, "--redis-url", nodes[1].url) as server:
        cut_off, busy, idle = (counted_bandit(server, name_on(n), "epsilon-greedy", arms=["x", "y"]) for n in range(3))
        with Traffic([server], cut_off, busy) as before:
            before.flow()
        before.assert_each_reward_is_learned_once()
        busy.server.http.patch(busy.path, json={}, params={"reset": True}).raise_for_status()
        open_decision = cut_off.decide()

        with fault(nodes[0]):
            eventually(lambda: b"cluster_slots_fail:0" not in command(nodes[1], "INFO"))
            with Traffic([server], busy, idle) as traffic:
                traffic.flow()
            traffic.assert_each_reward_is_learned_once()
            assert "unlogged" not in traffic.answers
            eventually(lambda: all(bandit.decide()["model_version"] for bandit in (busy, idle)))
            assert not cut_off.decide()["logged"]
            status, _, message = refusal(cut_off.try_reward(open_decision, 1))
            assert status == 503 and f"Node 127.0.0.1:{nodes[0].port} is down" in message
            assert server.http.get("/readyz").json()["store_status"] != "up"
            assert metric(server, "store_up") == 0
            assert f"No longer learning {cut_off.name}" not in server.log

        eventually(lambda: cut_off.try_reward(open_decision, 1).is_success)
        cut_off.wait_for(learned=1 + sum(name == cut_off.name for name, _, _ in before.acknowledged))
        eventually(lambda: server.http.get("/readyz").json()["store_status"] == "up")
        assert "Traceback" not in server.log


def test_a_hung_node_is_waited_for_once_and_its_bandit_stays_listed(tmp_path):
    with three_primaries(tmp_path) as nodes, closing(redis_store(nodes[1].url)) as store:
        names = [name_on(0), name_on(1)]
        for name in names:
            store.bandits.configure(name, b"{}", revision=0, reset=True)
        assert sorted(store.bandits.names()) == sorted(names)
        with paused(nodes[0]):
            with pytest.raises(Unavailable, match="used: Timeout"):
                store.bandits.states(names)
            states, failures = store.bandits.reachable_states(store.bandits.names(active_only=True))
            assert (list(failures), list(states)) == (names[:1], names[1:])
            assert "is down" in str(failures[names[0]])
        eventually(lambda: len(store.bandits.reachable_states(names)[0]) == 2)


def test_a_bandit_made_just_before_the_list_was_lost_is_found(tmp_path):
    with three_primaries(tmp_path) as nodes, closing(redis_store(nodes[1].url)) as store:
        store.bandits.configure(name_on(1), b"{}", revision=0, reset=True)
        assert store.bandits.names() == [name_on(1)]
        store.bandits.configure(name_on(2), b"{}", revision=0, reset=True)
        with killed(nodes[0]):
            eventually(lambda: set(store.bandits.names()) == {name_on(1), name_on(2)})


@pytest.mark.parametrize(
    ("subject", "opens"), [("DNS:localhost", True), ("IP:127.0.0.1", True), ("DNS:other.invalid", False)]
)
def test_a_tls_node_that_announces_an_ip_address_must_have_a_fitting_certificate(tmp_path, subject, opens):
    ports, authorities = [free_port() for _ in range(3)], tmp_path / "authorities.pem"
    for number, name in enumerate(["DNS:localhost", "DNS:localhost", subject]):
        words = [require("openssl", "apt-get install openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes"]
        words += ["-subj", f"/CN=node-{number}", "-addext", f"subjectAltName={name}"]
        words += ["-keyout", f"{number}.key", "-out", f"{number}.pem"]
        subprocess.run(words, check=True, capture_output=True, cwd=tmp_path)
    authorities.write_text("".join((tmp_path / f"{number}.pem").read_text() for number in range(3)))

    def tls(number):
        files = ["--tls-cert-file", tmp_path / f"{number}.pem", "--tls-key-file", tmp_path / f"{number}.key"]
        return ["--tls-port", ports[number], "--tls-auth-clients", "no", "--tls-ca-cert-file", authorities, *files]

    url, names = f"rediss://localhost:{ports[0]}/0?ssl_ca_certs={authorities}", [name_on(n) for n in range(3)]
    with three_primaries(tmp_path, lambda number: [*tls(number), "--tls-cluster", "yes"]), ExitStack() as stack:
        if not opens:
            stack.enter_context(pytest.raises(Unavailable, match="not valid for 'localhost'"))
        with closing(redis_store(url)) as store:
            for name in names:
                store.bandits.configure(name, b"{}", revision=0, reset=True)
            assert sorted(store.bandits.states(names)) == sorted(names)


def test_without_appendonly_the_advice_fits_a_managed_service_and_ends_once_followed(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "no") as node:
        with closing(redis_store(node.url)) as store:
            (caution,) = store.cautions()
        assert "ElastiCache" in caution and "redis_replicas" in caution
        with closing(redis_store(node.url, redis_replicas=1)) as store:
            assert store.cautions() == []


def argument_count(slowlog_entry):
    """The slow log keeps a command's first words, and says in a last one how many more there were."""
    words = slowlog_entry[3]
    more = re.fullmatch(rb"\.\.\. \((\d+) more arguments\)", words[-1])
    return len(words) - 1 + int(more[1]) if more else len(words)


def test_no_call_has_more_arguments_than_a_managed_service_allows(tmp_path):
    ids = [f"id-{number}" for number in range(5000)]
    log_every_command = ("--slowlog-log-slower-than", 0, "--slowlog-max-len", 1_000_000)
    with RedisServer(tmp_path, *log_every_command) as node, closing(redis_store(node.url)) as store:
        store.bandits.configure("b", b"{}", revision=0, reset=True)
        state, features = store.bandits.states(["b", *ids])["b"], dict.fromkeys(ids, b"{}")
        appends = [Append(events.DECISION, 0, b"1", id) for id in ids]
        puts = [Put(f"b{id}", b"1", state.now + 60_000) for id in ids]
        assert commit(store, appends=appends, puts=puts, features=features).is_applied
        assert len(store.records.read("b", [put.key for put in puts]).records) == len(ids)
        assert store.log.arm_features("b", ids) == features
        rows = [EventWrite(events.IMPORTED, b"1", id.encode(), b"former") for id in ids]
        positions = store.log.append("b", state.generation, rows)
        assert len(set(positions)) == len(ids) and store.log.fetch("b", positions)
        assert store.bandits.delete("b")

        node.client.set_response_callback("SLOWLOG GET", lambda entries, **_: entries)
        assert 1000 < max(map(argument_count, node.client.execute_command("SLOWLOG GET", -1))) <= 3999


def test_every_node_is_checked_for_the_commands_of_a_cluster(tmp_path):
    with three_primaries(tmp_path) as nodes:
        for node, name in [(2, "xadd"), (1, "cluster|slots")]:
            nodes[node].client.execute_command("ACL SETUSER default", f"-{name}")
            with pytest.raises(Invalid, match=f"(?i){re.escape(name)}.*ACL"):
                redis_store(nodes[1].url)
            nodes[node].client.execute_command("ACL SETUSER default +@all")
        for node in nodes[1:]:
            node.client.execute_command("ACL SETUSER default -asking -ping -scan")
        with closing(redis_store(nodes[1].url)) as store:
            assert sum("ASKING, PING, SCAN" in caution for caution in store.cautions()) == 1
        nodes[2].client.execute_command("ACL SETUSER default +@all")
        with killed(nodes[2]), closing(redis_store(nodes[1].url)) as store:
            assert any("ASKING" in caution for caution in store.cautions())


@contextmanager
def empty_node(folder, nodes):
    """It owns no slot, so no client has heard of it."""
    options = ["--cluster-enabled", "yes", "--cluster-port", bus := free_port(), "--cluster-node-timeout", 3000]
    with RedisServer(folder / "new", *options, "--cluster-require-full-coverage", "no") as new:
        for node in nodes:
            command(node, "MEET", "127.0.0.1", new.port, bus)
        its_id = command(new, "MYID")
        eventually(lambda: is_whole(new) and all(its_id in command(node, "NODES") for node in nodes))
        yield new


class Move:
    """Of one slot, a step at a time."""

    def __init__(self, key, source, target):
        self._slot, self._source, self._target = key_slot(key.encode()), source, target
        command(target, "SETSLOT", self._slot, "IMPORTING", command(source, "MYID"))
        command(source, "SETSLOT", self._slot, "MIGRATING", command(target, "MYID"))

    def carry(self, *keys):
        """These, or else all that are left."""
        if keys := keys or command(self._source, "GETKEYSINSLOT", self._slot, 100):
            self._source.client.migrate("127.0.0.1", self._target.port, keys, 0, 10_000)

    def finish(self):
        self.carry()
        for node in (self._target, self._source):
            command(node, "SETSLOT", self._slot, "NODE", command(self._target, "MYID"))


def test_slots_that_move_to_a_new_node_hold_back_no_other_bandit_and_lose_nothing(tmp_path):
    with (
        three_primaries(tmp_path) as nodes,
        lean_server(tmp_path, "--redis-url", nodes[1].url, "--checkpoint-seconds", 1) as server,
        empty_node(tmp_path, nodes) as new,
    ):
        name, neighbour, later = islice(names_on(1), 3)
        moving, staying = counted_bandit(server, name), counted_bandit(server, neighbour, "epsilon-greedy")
        with Traffic([server], moving) as interrupted, Traffic([server], staying) as steady:
            interrupted.flow()
            open_decision, move = moving.decide(), Move(name, nodes[1], new)
            shared = [Move(key, nodes[0], new) for key in SHARED_KEYS[:2]]
            for step in (lambda: None, lambda: move.carry(f"banditd:{{{name}}}:head"), move.carry, shared[0].carry):
                step()
                assert not moving.decide()["logged"]
                status, _, message = refusal(moving.try_reward(open_decision, 1))
                assert status == 503 and "moving this bandit's slot" in message
                steady.flow()
                staying.wait_until_served()
            shared[1].carry()
            newcomer = counted_bandit(server, later)
            newcomer.reward(newcomer.decide(), 1)
            newcomer.wait_for(learned=1)
            assert server.http.get("/bandits").is_success and metric(server, "store_up") == 1

            for each in (move, *shared):
                each.finish()
            assert moving.decide()["logged"] and moving.reward(open_decision, 1) == {"status": "accepted"}
            interrupted.acknowledged.append((name, open_decision["arm"], 1))
            interrupted.flow()
        assert set(steady.answers) == {"logged", "accepted"}
        for traffic in (interrupted, steady):
            traffic.assert_each_reward_is_learned_once()
        assert "Traceback" not in server.log and "learner exited" not in server.log


def test_a_moving_bandit_is_refused_whole_and_at_once_and_alone(tmp_path):
    with three_primaries(tmp_path) as nodes, closing(redis_store(nodes[1].url)) as store:
        name, neighbour = islice(names_on(1), 2)
        for each in (name, neighbour):
            store.bandits.configure(each, b"{}", revision=0, reset=True)
        state, source = store.bandits.states([name])[name], nodes[1].client
        for key in (f"banditd:{{{name}}}:{part}" for part in _OWN_KEYS):  # As for a bandit that uses every feature.
            if not source.exists(key):
                source.hset(key, "field", "value")
        move = Move(name, nodes[1], nodes[2])
        with pytest.raises(Moving):
            store.log.append(name, state.generation, [EventWrite(events.IMPORTED, b"1")])
        assert source.info("errorstats")["errorstat_TRYAGAIN"] == {"count": 1}

        move.carry()
        assert store.bandits.states([name, neighbour])[name].position == state.position
        with killed(nodes[2]):  # What leaves a move half done.
            states, failures = store.bandits.reachable_states([name, neighbour])
            assert (list(states), list(failures)) == ([neighbour], [name])


def test_arms_that_move_between_two_pages_are_not_read_in_part(tmp_path, monkeypatch):
    with three_primaries(tmp_path) as nodes, closing(redis_store(nodes[1].url)) as store:
        name, bodies = name_on(1), {str(arm): b"%d" % arm for arm in range(5000)}
        store.bandits.configure(name, b"{}", revision=0, reset=True)
        store.arms.edit(store.bandits.states([name])[name], b"edit", bodies)

        def moves_after_a_page(client, *arguments, **options):
            monkeypatch.undo()
            page = client.hscan(*arguments, **options)
            Move(name, nodes[1], nodes[2]).finish()
            return page

        monkeypatch.setattr(ScanCommands, "hscan", moves_after_a_page)
        with pytest.raises(Moving):
            store.arms.bodies(name)
        store.bandits.states([name])
        assert set(store.arms.bodies(name)) == set(bodies.values())
