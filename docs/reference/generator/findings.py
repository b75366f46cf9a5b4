"""findings.md, from the list of finding codes."""

from collections.abc import Iterator

from banditd.service.insight.finding_codes import FINDING_CODES

from .markdown import described


def page() -> Iterator[str]:
    yield "# Findings"
    yield (
        "A finding says what keeps a bandit from working well. A healthy bandit has none. The dashboard and "
        "`banditd status` show them, and [`GET /bandits/{name}`](routes.md#get-banditsname) has them as `findings`."
    )
    for code, finding in FINDING_CODES.items():
        meaning, shows, remedy = (described(code, text) for text in finding)
        yield from (f"## {code}", meaning, f"- **When it shows:** {shows}\n- **What to do:** {remedy}")
