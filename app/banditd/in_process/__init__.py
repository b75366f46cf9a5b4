"""`Bandit`: the service's engine without the service, for notebooks, simulators and batch jobs."""

from banditd.in_process.bandit import Bandit
from banditd.in_process.decision import LocalDecision

__all__ = ["Bandit", "LocalDecision"]
