"""One bandit, with no I/O and no clock: decide, join, learn."""
