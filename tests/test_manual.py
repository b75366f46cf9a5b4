"""The manual's links, and the one example that needs no server."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_every_page_is_linked_from_another():
    linked = {to for page in PAGES for to, _ in links(page) if to != page}
    assert set(PAGES) - linked <= {ROOT / "README.md"}


@pytest.mark.slow
def test_the_simulation_proves_the_best_arm():
    section = (ROOT / "docs" / "clients.md").read_text("utf-8").partition("\n## Without a server\n")[2]
    script = re.findall(r"^```python\n(.*?)^```", section, re.DOTALL | re.MULTILINE)[0]
    exec(f"import random; random.seed(0)\n{script}", names := {})
    assert (names["experiment"]["state"], names["experiment"]["best_arm"]) == ("proven", "c")
