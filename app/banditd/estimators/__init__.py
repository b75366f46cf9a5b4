"""Estimates of what a policy earns, kept as running sums."""
