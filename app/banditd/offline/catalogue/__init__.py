"""Loads a file of arms or of campaigns into a live bandit's catalogue."""
