"""A simulated shop that picks a banner for its home page.

The kind of `shopper` decides which banner works. A `member` clicks more on every banner alike, and `browser` is noise.
"""

from random import Random

from banditd.offline.demo.traffic import Scenario, Visit

_SHOPPERS = {"parent": 0.5, "student": 0.3, "runner": 0.2}
_CLICK_RATES = {
    "welcome": {"parent": 0.08, "student": 0.08, "runner": 0.08},
    "free-delivery": {"parent": 0.32, "student": 0.12, "runner": 0.10},
    "20-percent-off": {"parent": 0.10, "student": 0.32, "runner": 0.08},
    "new-trainers": {"parent": 0.04, "student": 0.08, "runner": 0.36},
}
_MEMBERS, _MEMBER_LIFT = 0.4, 0.06
_BROWSERS = ("chrome", "firefox", "safari")
_BUYERS = 0.4
_MEAN_ORDER = {"welcome": 40, "free-delivery": 45, "20-percent-off": 30, "new-trainers": 90}
_BUDGETS = {"20-percent-off": {"budget": {"limit": 250_000}}}


def shop(seed: int = 0) -> Scenario:
    random = Random(seed)
    return Scenario(
        bandit="simulated-shop",
        config={
            "arms": [{"id": banner, **_BUDGETS.get(banner, {})} for banner in _CLICK_RATES],
            "objective": {"click": 1},
            "metrics": ["click", "revenue"],
            "rollout": 0.8,
            # Far more than a real shop needs, so that the report can compare all banners within a minute.
            "min_exploration": 0.25,
        },
        baseline="welcome",
        story=(
            "A simulated shop: its shoppers, clicks and revenue are all made up.\n"
            "The bandit simulated-shop learns which of four banners gets parents, students and runners to click.\n"
            "A fifth of the visits get the old banner, welcome, to compare with. Winners show in about a minute."
        ),
        visits=lambda count: [_visit(random) for _ in range(count)],
    )


def _visit(random: Random) -> Visit:
    (shopper,) = random.choices(list(_SHOPPERS), list(_SHOPPERS.values()))
    is_member, reluctance = random.random() < _MEMBERS, random.random()
    basket = random.uniform(0.5, 1.5) if random.random() < _BUYERS else 0
    feedback = {}
    for banner, rates in _CLICK_RATES.items():
        click = int(reluctance < rates[shopper] + _MEMBER_LIFT * is_member)
        feedback[banner] = {"metrics": {"click": click, "revenue": round(click * basket * _MEAN_ORDER[banner], 2)}}
    context = {"shopper": shopper, "member": "yes" if is_member else "no", "browser": random.choice(_BROWSERS)}
    return Visit(context, feedback)
