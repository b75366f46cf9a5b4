"""A log's clock, which goes on at the machine's pace when the machine's clock steps back.

It then leads the machine's clock by the step, until the machine's clock passes the log's last entry. A step forward
cannot be told from time passing. store/redis/scripts.py has the same rule in Lua.
"""

from datetime import UTC, datetime
from typing import NamedTuple

# Smaller steps are the jitter between processes and machines. The log's time stands still through them.
TOLERATED_STEP_MS = 1000
LONGEST_STEPS_TEXT = 400


class LogClock(NamedTuple):
    time: int = 0
    """Unix milliseconds, plus `lead`."""
    lead: int = 0
    steps: str = ""
    """`time:lead` for each of the latest changes of the lead, with a space after each."""

    def at(self, now: int) -> "LogClock":
        """What it reads when the machine's clock reads `now`."""
        if now >= self.time:
            time, lead = now, 0
        elif now + self.lead < self.time - TOLERATED_STEP_MS:
            time, lead = self.time + 1, self.time + 1 - now
        else:
            time, lead = max(self.time, now + self.lead), self.lead
        if lead == self.lead:
            return LogClock(time, lead, self.steps)
        steps = f"{self.steps}{time}:{lead} "
        return LogClock(time, lead, steps.partition(" ")[2] if len(steps) > LONGEST_STEPS_TEXT else steps)

    def last_step(self, time: int) -> tuple[int, int]:
        """The time and the lead of the last change up to a time of the log, or zeros."""
        steps = (step.partition(":") for step in reversed(self.steps.split()))
        return next(((int(at), int(lead)) for at, _, lead in steps if int(at) <= time), (0, 0))

    def as_datetime(self, time: int) -> datetime:
        """What the machine's clock read at a time of the log."""
        return datetime.fromtimestamp((time - self.last_step(time)[1]) / 1000, UTC)
