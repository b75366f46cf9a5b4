"""Data streams, replay and plots."""
