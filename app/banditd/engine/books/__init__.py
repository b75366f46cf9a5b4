"""The rules of showings, units and budgets. They read a bandit's records, and write one transaction."""
