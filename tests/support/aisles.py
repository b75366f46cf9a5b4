"""A shop whose customers each buy from one aisle. Only the orders tell which items belong together."""

import numpy as np

from banditd.engine.books import ids
from support.calls import Bandit, ok

AISLES = ("tea", "gin", "jam")
ITEMS = [f"{aisle}{number}" for number in range(20) for aisle in AISLES]


def orders(customers=300, items=20):
    """Five of each customer, who is named as `tea-0`, `gin-1` and `jam-2` are. Low numbers sell best."""
    rng, weights = np.random.default_rng(0), 1 / (np.arange(items) + 4)
    return [
        {"unit": f"{AISLES[at % 3]}-{at}", "arm": f"{AISLES[at % 3]}{number}"}
        for at in range(customers)
        for number in rng.choice(items, 5, replace=False, p=weights / weights.sum())
    ]


def customers(aisle, count=40):
    return [f"{aisle}-{at}" for at in range(AISLES.index(aisle), 3 * count, 3)]


def shown(decisions):
    return [slot["arm"] for decision in decisions for slot in decision["slate"]]


def share_of(aisle, decisions):
    return np.mean([arm.startswith(aisle) for arm in shown(decisions)])


class Shop(Bandit):
    def put(self, **config):
        return super().put(**{"arms": ITEMS, "history": True} | config)

    def try_record(self, unit, arm, **fields):
        return self.server.http.post("/events", json={"bandit": self.name, "unit": unit, "arm": arm, **fields})

    def record(self, unit, arm, **fields):
        return ok(self.try_record(unit, arm, **fields))["status"]

    def try_record_many(self, events):
        return self.server.http.post("/events/batch", json={"requests": [{"bandit": self.name} | e for e in events]})

    def record_many(self, events):
        """Each one's status, or its error's code."""
        results = ok(self.try_record_many(events))["results"]
        return [result["status"] if "status" in result else result["error"]["code"] for result in results]

    def load(self, events):
        """Returns once they are served."""
        total = self.stats()["events"] + len(events)
        for start in range(0, len(events), 1000):
            assert set(self.record_many(events[start : start + 1000])) == {"accepted"}
        self.wait_for(events=total)
        self.server.pass_time(3)  # Refits are spaced out by the log's time.
        self.server.until(lambda: not self.view()["history_pending"])
        return self

    def pages(self, units, **fields):
        """Four slots for each. A unit may be None."""
        requests = [{"bandit": self.name, "unit": unit, "slots": 4, **fields} for unit in units]
        return ok(self.server.http.post("/decide/batch", json={"requests": requests}))["results"]

    def click_on(self, pages, is_clicked):
        """Rewards every slot."""
        requests = [
            {"decision_id": page["decision_id"], "slot": slot, "reward": int(is_clicked(arm))}
            for page in pages
            for slot, arm in enumerate(shown([page]))
        ]
        results = ok(self.server.http.post("/reward/batch", json={"requests": requests}))["results"]
        assert {result.get("status") for result in results} == {"accepted"}

    def entries(self):
        store, entries = self.server.store, []
        while len(entries) < store.bandits.states([self.name])[self.name].position:
            entries += store.log.read(self.name, len(entries), 1000)
        return entries

    def log(self):
        return b"".join(entry.body for entry in self.entries())

    def stored(self, key):
        record = self.server.store.records.read(self.name, [key]).records.get(key)
        return record and record.value

    def stored_unit(self, unit):
        return self.stored(ids.unit_key(ids.digest_of(unit, self.server.settings)))

    def held(self, unit):
        return ok(self.server.http.get(f"/units/{unit}"))["bandits"].get(self.name)
