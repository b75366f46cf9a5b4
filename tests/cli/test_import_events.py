"""`banditd import --events`, against a real server and one with faults."""

import json

import pytest

from banditd.offline.events import upload
from banditd.records.errors import BanditdError
from support.calls import Bandit, ok
from support.canned_server import canned_server
from support.fleet import lean_server
from support.logs import command

ORDERS = "customer,sku,day\n007,red,2026-01-03\n,red,2026-01-02\n007,green,2026-01-01\n8,red,2026-01-02\n"
COLUMNS = ("--events", "--unit", "customer", "--arm", "sku", "--time", "day")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with lean_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def load(tmp_path):
    def run(url, name, text=ORDERS, flags=COLUMNS):
        (tmp_path / "orders.csv").write_text(text)
        return command("import", name, tmp_path / "orders.csv", "--url", url, *flags)

    return run


def test_orders_are_served_on_return_and_a_later_export_adds_only_its_new_rows(server, load, monkeypatch):
    monkeypatch.setenv("BANDITD_MAX_BATCH_ITEMS", "2")
    shop = Bandit(server).put(history=True)
    first = load(server.url, shop.name)
    assert first.stdout == f"{shop.name} recorded 3 events.\n" and "skipped: 1." in first.stderr
    assert (shop.stats()["events"], shop.view()["history_pending"]) == (3, False)
    second = load(server.url, shop.name, ORDERS + "8,red,2026-01-02\n007,pink,2026-01-02\n")
    assert second.stdout == f"{shop.name} recorded 2 events. It already had the other 3.\n"
    assert f"Warning: arms that {shop.name} does not list: 1 of 3, such as 'pink'" in second.stderr
    assert ok(server.http.get("/units/007"))["bandits"][shop.name]["liked"] == ["red", "pink", "green"]


def test_a_fault_in_the_last_row_sends_nothing(server, load):
    shop = Bandit(server).put(history=True)
    with pytest.raises(BanditdError, match="line 20006"):
        load(server.url, shop.name, ORDERS + "9,red,2026-01-02\n" * 20_000 + "9,red,soon\n")
    assert load(server.url, shop.name).stdout == f"{shop.name} recorded 3 events.\n"


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("default", COLUMNS, 'History is off .* PATCH .*"history": true'),
        ("absent", COLUMNS, 'no bandit absent.* PUT .*"history": true'),
        ("default", COLUMNS[1:], "--unit .* Pass --events"),
        ("default", (*COLUMNS, "--propensity", "p"), "--propensity is for logs"),
        ("default", (*COLUMNS, "--above", "nan"), "finite"),
    ],
)
def test_a_mistake_says_what_to_do(server, load, name, flags, message):
    with pytest.raises(BanditdError, match=message):
        load(server.url, name, flags=flags)


def faulty_server(replies, sent, **view):
    """Each of `replies` is a status for the whole call, or a status or an error's code for each event."""

    def answer(path, headers, body):
        if not body:
            return 200, json.dumps({"history": True, "stats": {"events": 3 * (not replies)}} | view).encode()
        sent.append([event["unit"] for event in json.loads(body)["requests"]])
        if isinstance(reply := replies.pop(0), int):
            return reply, b'{"error": {"code": "overloaded", "message": "Busy."}}'
        results = [{"status": it} if it == "accepted" else {"error": {"code": it, "message": "No."}} for it in reply]
        return 200, json.dumps({"results": results}).encode()

    return canned_server(answer)


def test_a_busy_server_gets_again_what_it_did_not_take(load):
    sent = []
    with faulty_server([503, ["accepted", "accepted", "store_unavailable"], ["accepted"]], sent) as url:
        assert load(url, "shop").stdout == "shop recorded 3 events.\n"
    assert sent == [["007", "007", "8"], ["007", "007", "8"], ["8"]]


@pytest.mark.parametrize(
    ("replies", "view", "message"),
    [
        ([503] * 3, {}, "503 overloaded: Busy. Run the command again"),
        ([["accepted", "overloaded", "limit_exceeded"]], {}, "unit '8' and arm 'red' with limit_exceeded"),
        ([["accepted"] * 3], {"learner_error": "The disk is full."}, "not learning. The disk is full"),
    ],
)
def test_a_lasting_fault_ends_the_import(load, monkeypatch, replies, view, message):
    monkeypatch.setattr(upload, "_PAUSES", (0, 0))
    server = faulty_server(list(replies), [], history_pending=True, **view)
    with server as url, pytest.raises(BanditdError, match=message):
        load(url, "shop")
