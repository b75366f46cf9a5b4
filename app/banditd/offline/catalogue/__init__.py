"""Loads a file of arms into a live bandit's catalogue."""
