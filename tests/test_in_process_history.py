"""`banditd.Bandit` with history."""

from datetime import UTC, datetime
from unittest import mock

import numpy as np
import pytest

from banditd import Bandit
from banditd.engine.history.tastes import Tastes
from support.aisles import ITEMS, Shop, customers, orders


def share_of(aisle, bandit):
    pages = bandit.decide_many([{"unit": unit, "slots": 4} for unit in customers(aisle)])
    return np.mean([arm.startswith(aisle) for page in pages for arm, _ in page.slate])


@pytest.mark.parametrize("has_decided", [False, True])
def test_a_loaded_bandit_knows_its_units_and_goes_on_learning(tmp_path, has_decided):
    events = [order | {"event_id": "order", "context": {"town": "Ayr"}} for order in orders()]
    bandit = Bandit(ITEMS, history=True, seed=0)
    bandit.record_many([event for event in events if not event["arm"].startswith("jam")])
    if has_decided:
        bandit.reward(bandit.decide(unit="ann"), 1)
    bandit.save(tmp_path / "shop.model")
    loaded = Bandit.load(tmp_path / "shop.model", seed=0)
    assert share_of("tea", loaded) > 0.85
    assert loaded.record_many(events) == ["accepted" if each["arm"][:3] == "jam" else "duplicate" for each in events]
    assert share_of("jam", loaded) > 0.85


def test_a_bandit_with_no_likes_saves_and_loads(tmp_path):
    Bandit(ITEMS, history=True).save(tmp_path / "shop.model")
    assert Bandit.load(tmp_path / "shop.model").decide(unit="ann", similar_to=["tea0"]).arm in ITEMS


def test_its_file_goes_to_a_server_and_back(service, tmp_path):
    bandit, path, shop = Bandit(ITEMS, history=True, seed=0), tmp_path / "shop.model", Shop(service).put()
    bandit.record_many(orders())
    bandit.reward(bandit.decide(unit="tea-0"), 1)
    bandit.save(path)
    with service.learning():
        assert service.http.put(f"{shop.path}/model", content=path.read_bytes()).status_code == 200
        path.write_bytes(service.http.get(f"{shop.path}/model").content)
    loaded = Bandit.load(path, seed=0)
    loaded.record_many(orders())
    assert share_of("gin", loaded) > 0.85


def test_the_pairs_of_one_units_long_run_of_likes_grow_only_with_its_length():
    with mock.patch.object(Tastes, "add") as add:
        Bandit(ITEMS, history=True).record_many([{"unit": "robot", "arm": number} for number in range(3000)])
    entries = [call.args[0] for call in add.call_args_list]
    assert sum(len(each.arms) for each in entries) == 3000
    assert max(len(each.arms) + len(each.earlier) for each in entries) <= 400


@pytest.mark.parametrize("fields", [{"arm": "a" * 257}, {"reward": float("nan")}, {"time": "soon"}, {"unit": ""}])
def test_a_bad_event_changes_nothing(fields):
    bandit = Bandit(ITEMS, history=True)
    good = {"unit": "ann", "arm": "tea0", "event_id": "order", "time": datetime(2026, 1, 1, tzinfo=UTC)}
    with pytest.raises(ValueError, match=f"(?i){next(iter(fields))}"):
        bandit.record_many([good, good | fields])
    assert bandit.record(**good) == "accepted"
