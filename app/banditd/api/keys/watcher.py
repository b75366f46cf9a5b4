"""Keeps a process's keys in step with the keys file.

It compares contents and opens the path afresh each time, so it sees a change however the file was replaced.
"""

import logging
import stat
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from banditd.api.keys.file import digest_of, parse_keys
from banditd.api.keys.key import Key
from banditd.records.errors import Invalid

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5


class _Reading(NamedTuple):
    content: bytes | None
    keys: dict[bytes, Key]
    problem: str = ""


class KeysWatcher:
    def __init__(self, path: Path, taken: Mapping[bytes, Key]) -> None:
        self._path, self._taken = path, taken
        self._latest = _Reading(None, {})
        self._polled = self._settled = first = self._read()
        if first.problem:
            raise Invalid(f"Cannot use the keys file {path}. {first.problem}")
        self._keys = first.keys

    def start(self) -> None:
        threading.Thread(target=_poll_while_used, args=[weakref.ref(self)], name="keys", daemon=True).start()

    def find(self, secret: bytes) -> Key | None:
        """An unknown secret is looked for in the file itself, so a new key works in every worker at once."""
        digest = digest_of(secret)
        return self._keys.get(digest) or self._read().keys.get(digest)

    def poll(self) -> None:
        """A change counts once two polls have seen it: a half-written file may be valid, and lack keys."""
        previous, self._polled = self._polled, (reading := self._read())
        if reading != previous or reading == self._settled:
            return
        self._settled = reading
        if reading.problem:
            log.error("Cannot use the keys file %s, so the keys stay as they were. %s", self._path, reading.problem)
        else:
            before, self._keys = self._keys, reading.keys
            log.info("Reread the keys file %s: %s.", self._path, _differences(before, reading.keys))

    def _read(self) -> _Reading:
        try:
            if not stat.S_ISREG(self._path.stat().st_mode):  # To read a pipe would block.
                return _Reading(None, {}, "It is not a regular file.")
            content = self._path.read_bytes()
        except OSError as error:
            return _Reading(None, {}, f"{error.strerror}.")
        if (reading := self._latest).content != content:
            try:
                reading = _Reading(content, parse_keys(content, self._taken))
            except Invalid as error:
                reading = _Reading(content, {}, str(error))
            self._latest = reading
        return reading


def _poll_while_used(reference: "weakref.ref[KeysWatcher]") -> None:
    while True:
        time.sleep(POLL_SECONDS)
        if (watcher := reference()) is None:
            return
        watcher.poll()
        del watcher


def _differences(before: dict[bytes, Key], after: dict[bytes, Key]) -> str:
    old, new = ({key.name: (digest, key) for digest, key in keys.items()} for keys in (before, after))
    kinds = {
        "added": new.keys() - old.keys(),
        "changed": {name for name in old.keys() & new.keys() if old[name] != new[name]},
        "removed": old.keys() - new.keys(),
    }
    return "; ".join(f"{kind} {', '.join(sorted(names))}" for kind, names in kinds.items() if names) or "no key changed"
