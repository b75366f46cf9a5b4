"""Joins rewards to their decisions, which makes the outcomes that a model learns from."""
