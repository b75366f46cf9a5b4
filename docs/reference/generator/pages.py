"""The list of pages."""

import asyncio
import tempfile
from pathlib import Path

import httpx

from banditd.api.app import create_app
from banditd.service.settings import Settings

from . import bandit_settings, commands, errors, findings, prometheus, routes, server_settings
from .shapes import Schema, Shapes

_NOTICE = "*Generated from the code by `make reference`. To change a description, edit the code and run that again.*"


async def _openapi(settings: Settings) -> Schema:
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(settings))) as client:
        document: Schema = (await client.get("http://localhost/openapi.json")).json()
    return document


def pages() -> dict[str, str]:
    """Each page's text, by the name of its file."""
    with tempfile.TemporaryDirectory() as folder:
        # Built without reading BANDITD_* variables, which could name a real store.
        settings = Settings.model_construct(data_dir=Path(folder))
        document = asyncio.run(_openapi(settings))
        shapes = Shapes(document)
        blocks = {
            routes.PAGE: list(routes.page(document, shapes)),
            "errors.md": list(errors.page()),
            bandit_settings.PAGE: list(bandit_settings.page(shapes)),
            "server-settings.md": list(server_settings.page()),
            "commands.md": list(commands.page()),
            "prometheus.md": list(prometheus.page(settings)),
            "findings.md": list(findings.page()),
        }
    return {name: "\n\n".join([_NOTICE, *filter(None, page)]) + "\n" for name, page in blocks.items()}
