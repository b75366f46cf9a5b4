"""Benchmarks. Run one from the checkout's root, as in `python -m loadtest.load.bench`."""
