"""What the log says about a bandit's guardrails and its ramp."""
