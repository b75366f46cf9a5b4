"""What a bandit shows of itself: counts, lift and findings."""
