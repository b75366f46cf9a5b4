"""The quality suite: `auto` against baselines, on simulated and real traffic."""
