"""Requests, events, configuration, errors and the format of stored state."""
