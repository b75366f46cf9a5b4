"""The page at /, which shows whether each bandit works."""
