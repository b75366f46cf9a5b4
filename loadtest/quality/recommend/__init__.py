"""Recommending from ids and tags alone, against the usual recommenders."""
