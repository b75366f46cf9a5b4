"""Guardrails and the ramp: reading the evidence, and acting on it."""
