"""Engines run against a store. `facade` lists all that a caller can ask for."""
