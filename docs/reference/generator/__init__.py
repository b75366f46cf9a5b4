"""Generates the reference pages. The facts in them come from descriptions, docstrings and help in the code."""
