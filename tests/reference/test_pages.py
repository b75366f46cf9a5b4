"""The pages of docs/reference are what the code generates."""

import re
from pathlib import Path

import pytest

from banditd.service.settings import Settings
from docs.reference.generator import server_settings
from docs.reference.generator.markdown import Undescribed, anchor
from docs.reference.generator.pages import pages
from docs.reference.generator.shapes import Shapes

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
COMMITTED = {page.name: page.read_text("utf-8") for page in FOLDER.glob("*.md")}


@pytest.mark.slow
def test_the_pages_are_up_to_date_and_everything_in_them_is_described():
    generated = pages()
    assert generated.keys() == COMMITTED.keys()
    for name, text in generated.items():
        assert COMMITTED[name] == text, f"{name} is out of date: run `make reference`"


def test_a_field_or_a_setting_with_no_description_stops_the_generator(monkeypatch):
    only_a_default = {"type": "integer", "description": "Default: `1`."}
    shapes = Shapes({"components": {"schemas": {"New": {"properties": {"size": only_a_default}}}}})
    with pytest.raises(Undescribed, match="size"):
        list(shapes.fields("New", "routes.md", is_sent=True))

    class MoreSettings(Settings):
        colour: str = "red"

    monkeypatch.setattr(server_settings, "Settings", MoreSettings)
    with pytest.raises(Undescribed, match="colour"):
        list(server_settings.page())


@pytest.mark.parametrize("name", sorted(COMMITTED))
def test_each_link_leads_to_one_heading(name):
    for page, target in re.findall(r"\]\(([^#)]*)(#[^)]*)?\)", COMMITTED[name]):
        headings = [anchor(heading) for heading in re.findall(r"^#+ (.*)", COMMITTED[page or name], re.MULTILINE)]
        assert not target or headings.count(target) == 1, f"{page}{target}"
