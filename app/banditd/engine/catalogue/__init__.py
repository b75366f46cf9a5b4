"""A bandit's own arms: which of them its rules allow for a request, and a shortlist where they are many."""
