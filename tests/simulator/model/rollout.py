"""The policy's share of requests, under a ramp and a stop."""

from dataclasses import dataclass, field


@dataclass
class Rollout:
    value: float = 1
    ramp: dict | None = None
    is_ramping: bool = False
    is_stopped: bool = False
    waiting_since: float = 0
    events: list = field(default_factory=list)

    @property
    def share(self):
        return 0 if self.is_stopped else self.value

    def configure(self, changes, now):
        value, ramp = changes.get("rollout", self.value), changes.get("ramp", self.ramp)
        is_moved, is_new = value != self.value, ramp and ramp != self.ramp
        is_halted = value == 0 and (is_moved or self.ramp)
        self.value, self.ramp = value, ramp
        if is_new and not is_halted:
            self._step_to(ramp["steps"][0], now)
        elif is_moved or not ramp:
            self.is_ramping = False

    def resume(self, now):
        if self.is_stopped:
            self.is_stopped, self.waiting_since = False, now
            self.events.append(("resume", self.value))

    def step_if_due(self, now):
        if is_due := self.is_ramping and not self.is_stopped and now > self.waiting_since + self.ramp["min_seconds"]:
            self._step_to(min(step for step in self.ramp["steps"] if step > self.value), now)
        return is_due

    def _step_to(self, step, now):
        self.value, self.is_ramping, self.waiting_since = step, step != self.ramp["steps"][-1], now
        self.events.append(("step", step))
