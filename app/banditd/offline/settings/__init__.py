"""A bandit's settings, campaigns and arms as a file."""
