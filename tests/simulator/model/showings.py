"""One logged window of a decision, and what its slots have earned."""

from dataclasses import dataclass, field

PENDING, SEEN, BESIDE_A_REWARD, LEFT_OUT, VOIDED = "pending", "seen", "beside a reward", "left out", "voided"


@dataclass
class Slot:
    arm: str
    propensity: float
    offered: list
    sight: str
    budgets: list
    """The arm's and its campaign's, when it was shown."""
    charged: list = field(default_factory=list)
    metrics: dict = field(default_factory=dict)
    above_zero: set = field(default_factory=set)
    reward_ids: set = field(default_factory=set)
    fate: str = "pending"
    """The count in `stats` that holds it."""
    reward: float | None = None

    @property
    def is_seen(self):
        return self.sight in (SEEN, BESIDE_A_REWARD)


@dataclass
class Showing:
    id: str
    deadline: float
    slots: list
    settings: dict
    """The bandit's, when it was made."""
    unit: str | None
    context: dict | None
    source: str
    is_forced: bool
    is_repeat: bool
    newest_since: int
    """The number of the step that last made it its unit's newest."""
    is_voided: bool = False
    repeat_to_void: str | None = None
    """Where a void concerns the latest repeat alone, the answer that it gets."""
    activations: set = field(default_factory=set)

    @property
    def arms(self):
        return [slot.arm for slot in self.slots]

    @property
    def is_seen(self):
        return any(slot.is_seen for slot in self.slots)

    def activate(self, numbers):
        for number, slot in enumerate(self.slots):
            if numbers is None or number in numbers:
                slot.sight = SEEN
            elif slot.sight != SEEN:
                slot.sight = LEFT_OUT

    def fresh_metrics(self, slots, metrics, reward_id):
        """Those that none of these slots has had."""
        if self.settings["aggregate"] == "first":
            had = {name for slot in slots for name in slot.metrics}
        else:
            had = {name for slot in slots for id, name in slot.reward_ids if id == reward_id}
        return {name: value for name, value in metrics.items() if name not in had}

    def reward(self, slot, metrics, reward_id, objective):
        combine = max if self.settings["aggregate"] == "max" else sum
        for name, value in metrics.items():
            slot.metrics[name] = combine([slot.metrics[name], value]) if name in slot.metrics else value
            if value > 0:
                slot.above_zero.add(name)
            if reward_id:
                slot.reward_ids.add((reward_id, name))
        if self.settings["reward_activates"]:
            slot.sight = SEEN
            for neighbour in self.slots:
                if neighbour.sight == PENDING:
                    neighbour.sight = BESIDE_A_REWARD
        is_learned_on_arrival = self.settings["on_silence"] == "ignore" and self.settings["aggregate"] == "first"
        if is_learned_on_arrival and slot.is_seen and slot.metrics.keys() >= objective.keys():
            self.settle(slot, objective)

    def settle(self, slot, objective):
        if slot.fate != "pending":
            return
        silence = self.settings["on_silence"]
        if not slot.is_seen:
            slot.fate = "unseen"
        elif not slot.metrics and silence == "ignore":
            slot.fate = "expired"
        else:
            terms = [weight * slot.metrics[name] for name, weight in objective.items() if name in slot.metrics]
            slot.fate, slot.reward = "learned", sum(terms) if terms or silence == "ignore" else silence
