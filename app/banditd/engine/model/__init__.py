"""What a bandit has learned, and its file."""
