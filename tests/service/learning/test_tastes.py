"""The learner's part in history: what it counts, what it publishes, and what survives its death."""

from unittest import mock

import pytest

from banditd.service.snapshots.checkpoints import Checkpoints
from banditd.store.base import RECOMMENDER, Full, Lease
from support.aisles import Shop, customers, orders, share_of
from support.engines import assert_checkpoint_equals_a_clean_run
from support.service import InProcessService

EVENTS = [order | {"context": {"town": order["unit"][:3]}} for order in orders()]
CHECKPOINT_SECONDS = 1000


@pytest.fixture
def service(location):
    with InProcessService(location, checkpoint_seconds=CHECKPOINT_SECONDS) as service:
        yield service


def checkpoint(shop):
    shop.server.pass_time(CHECKPOINT_SECONDS)
    shop.server.learn()
    return Checkpoints(shop.server.store, Lease(shop.name, "reading")).newest()["bandit"]


@pytest.mark.slow
def test_a_learner_that_is_killed_reaches_the_counts_of_an_unbroken_run(service):
    shop = Shop(service).put().load(EVENTS[:500])
    shop.click_on(shop.pages(customers("tea")), lambda arm: arm.startswith("tea"))
    assert checkpoint(shop)["events"] == 500
    # These are read and published but not in a checkpoint, and the last are not even read.
    shop.load(EVENTS[500:1000]).record_many(EVENTS[1000:])
    service.kill_learner()
    shop.wait_for(events=1500, learned=160)
    assert checkpoint(shop)["events"] == shop.view()["events_served"] == 1500
    assert_checkpoint_equals_a_clean_run(service.store, shop.name)
    assert share_of("jam", shop.pages(customers("jam", 100)[-30:])) > 0.8


@pytest.mark.slow
def test_a_new_learner_mends_a_damaged_recommender(service, location):
    shop = Shop(service).put().load(EVENTS)
    service.kill_learner()
    lease = service.store.leases.acquire(shop.name, 1, "editor")
    service.store.blobs.put(lease, RECOMMENDER, b"cut short")
    service.store.leases.renew(lease, release=True)
    with InProcessService(location) as other:
        elsewhere = Shop(other, shop.name)
        assert not elsewhere.decide(unit="jam-2", slots=4, explain=True)["because"]
        other.learn()
        assert share_of("jam", elsewhere.pages(customers("jam"))) > 0.85


def test_events_are_pending_until_the_store_has_room_for_their_recommender(service):
    def put(lease, key, data, put=service.store.blobs.put):
        if key == RECOMMENDER:
            raise Full("No room.")
        put(lease, key, data)

    def progress():
        service.learn()
        return (view := shop.view())["history_pending"], view["events_served"]

    shop = Shop(service).put()
    with mock.patch.object(service.store.blobs, "put", put):
        shop.record_many(EVENTS[:1000])
        assert progress() == (True, 0)
    assert progress() == (False, 1000)


def test_events_are_known_to_be_served_while_decisions_keep_coming(service):
    shop = Shop(service).put().load(EVENTS).load([{"unit": "ann", "arm": "tea0", "reward": 0}])
    shop.decide()
    assert (view := shop.view())["history_pending"] and view["events_served"] == 1501


def test_the_checkpoint_of_a_bandit_without_history_has_no_tastes(service):
    shop = Shop(service).put(history=False)
    shop.play([None] * 5)
    shop.wait_for(learned=5)
    assert not {"tastes", "events"} & checkpoint(shop).keys()
