import tomllib
from pathlib import Path

from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid
from banditd.records.fields import Record


class _ConfigFile(Record):
    bandits: dict[str, BanditConfig] = {}


def read_config_file(path: Path) -> dict[str, BanditConfig]:
    """A TOML file with a table `[bandits.NAME]` for each bandit, holding the fields of PUT."""
    try:
        return _ConfigFile.from_fields(tomllib.loads(path.read_text(encoding="utf-8-sig"))).bandits
    except OSError as error:
        raise Invalid(f"Cannot read the config file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Invalid(f"The config file {path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Invalid(f"The config file {path} is not valid TOML: {error}.") from None
    except Invalid as error:
        raise Invalid(f"In {path}: {error} Each bandit is a table named [bandits.NAME].") from None
