"""What the log shows of a bandit's health, in bounded memory."""
