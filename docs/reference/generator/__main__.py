"""Writes the pages of docs/reference from the code. Run it with `make reference`."""

from pathlib import Path

from .pages import pages

for name, text in pages().items():
    (Path(__file__).parents[1] / name).write_text(text, "utf-8")
