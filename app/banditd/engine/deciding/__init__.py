"""From a context and an offer to an arm and its propensity. `stages` is the place to start."""
