"""The simulated shop's row of recommended products, which starts from its past orders.

Each customer has one hobby, and mostly buys and clicks its products. The bandit is told no hobby, only the orders.
"""

from random import Random
from typing import Any

import httpx

BANDIT = "simulated-products"
STORY = (
    f"The bandit {BANDIT} fills a row of four products for each customer, starting from past orders.\n"
    'On its page, under "Try a context", give the unit customer-1, or ask what is similar to tent.'
)
_HOBBIES = (
    ("tent", "sleeping-bag", "camp-stove", "head-torch", "rucksack", "water-filter", "compass", "hammock"),
    ("trainers", "running-socks", "sports-watch", "energy-gels", "shorts", "foam-roller", "visor", "race-belt"),
    ("loaf-tin", "flour", "kitchen-scales", "whisk", "rolling-pin", "yeast", "apron", "piping-bag"),
    ("trowel", "tomato-seeds", "compost", "watering-can", "secateurs", "plant-pots", "twine", "kneeler"),
    ("sketchbook", "watercolours", "brushes", "easel", "charcoal", "canvas", "palette", "ink"),
    ("bike-lights", "helmet", "inner-tube", "bike-lock", "pump", "panniers", "chain-oil", "bell"),
)
_PRODUCTS = [product for hobby in _HOBBIES for product in hobby]
_CUSTOMERS, _SLOTS, _PAGES_A_SECOND = 240, 4, 20
_CLICK_RATES = {True: 0.25, False: 0.02}


class Row:
    def __init__(self, http: httpx.Client, seed: int = 0) -> None:
        self._http, self._random = http, Random(seed)

    def open(self) -> None:
        """Creates the bandit, and gives it the products and the past orders."""
        config = {"history": True, "arms": _PRODUCTS, "rollout": 0.8}
        self._http.put(f"/bandits/{BANDIT}", json=config).raise_for_status()
        orders = [
            {"bandit": BANDIT, "unit": f"customer-{customer}", "arm": product}
            for customer in range(_CUSTOMERS)
            for product in [*self._random.sample(_hobby(customer), 3), self._random.choice(_PRODUCTS)]
        ]
        self._post("/events/batch", orders)

    def play_a_second(self) -> None:
        """The baseline is the same row for everyone."""
        customers = self._random.sample(range(_CUSTOMERS), _PAGES_A_SECOND)
        page = {"bandit": BANDIT, "slots": _SLOTS, "baseline": [hobby[0] for hobby in _HOBBIES[:_SLOTS]]}
        decisions = self._post("/decide/batch", [page | {"unit": f"customer-{each}"} for each in customers])
        rewards = [
            {"decision_id": decision["decision_id"], "slot": slot, "reward": self._click(customer, placed["arm"])}
            for customer, decision in zip(customers, decisions, strict=True)
            if decision.get("logged")
            for slot, placed in enumerate(decision["slate"])
        ]
        if rewards:
            self._post("/reward/batch", rewards)

    def _click(self, customer: int, product: str) -> int:
        return int(self._random.random() < _CLICK_RATES[product in _hobby(customer)])

    def _post(self, path: str, requests: list[dict[str, Any]]) -> Any:
        return self._http.post(path, json={"requests": requests}).raise_for_status().json()["results"]


def _hobby(customer: int) -> tuple[str, ...]:
    return _HOBBIES[customer % len(_HOBBIES)]
