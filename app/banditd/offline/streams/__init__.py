"""Sources of rounds with known rewards: one data set a file, and the registry."""
