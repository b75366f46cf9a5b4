"""The experiments of the two papers: what to run, how to run it, and what the runs show."""
