"""A server's keys: those of its two variables, and those of its keys file."""

from hmac import compare_digest
from weakref import WeakValueDictionary

from banditd.api.keys.key import Key, Rank
from banditd.api.keys.watcher import KeysWatcher
from banditd.service.settings import Settings


class Keyring:
    """Raises `Invalid` if the keys file cannot be used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        variables = {
            Key("BANDITD_API_KEY", Rank.CALLER): settings.api_key,
            Key("BANDITD_ADMIN_KEY", Rank.ADMIN): settings.admin_key,  # Last, to win if the two are the same.
        }
        self._fixed = {secret.get_secret_value().strip().encode(): key for key, secret in variables.items() if secret}
        self.file = KeysWatcher(settings.keys_file, self._fixed) if settings.keys_file else None

    def find(self, offered: bytes) -> Key | None:
        for secret, key in self._fixed.items():
            if compare_digest(offered, secret):
                return key
        return self.file.find(offered) if self.file else None


# By the id of their settings, which cannot be hashed. A ring holds its settings, so the id is not reused meanwhile.
_rings: WeakValueDictionary[int, Keyring] = WeakValueDictionary()


def keyring_of(settings: Settings) -> Keyring:
    """One for all the routes of an app, so that they agree, and a broken edit is logged once."""
    if (ring := _rings.get(id(settings))) is None:
        ring = _rings[id(settings)] = Keyring(settings)
        if ring.file:
            ring.file.start()
    return ring
