"""Streams by name."""

from collections.abc import Callable

from banditd.offline.streams.base import Stream
from banditd.offline.streams.catalog import Catalog
from banditd.offline.streams.covertype import covertype, covertype_binary, covertype_clicks, covertype_sample
from banditd.offline.streams.mnist import mnist
from banditd.offline.streams.mushroom import mushroom
from banditd.offline.streams.statlog import statlog
from banditd.records.errors import Invalid, quoted

STREAMS: dict[str, Callable[[], Stream]] = {
    "covertype": covertype,
    "covertype-binary": covertype_binary,
    "covertype-sample": covertype_sample,
    "covertype-clicks": covertype_clicks,
    "mushroom": mushroom,
    "statlog": statlog,
    "mnist": mnist,
    "catalog": Catalog,
}


def load_stream(name: str) -> Stream:
    if name not in STREAMS:
        raise Invalid(f"Unknown stream {quoted(name)}. Choose from: {', '.join(STREAMS)}.", "unknown_stream")
    return STREAMS[name]()
