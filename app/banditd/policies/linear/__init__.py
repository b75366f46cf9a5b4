"""Policies with a linear model for each arm."""
