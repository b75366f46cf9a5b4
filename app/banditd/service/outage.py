import logging

from banditd.records.errors import BanditdError

log = logging.getLogger(__name__)


class OutageLog:
    """Logs when the store stops answering and when it is back, not each failure in between."""

    def __init__(self, who: str) -> None:
        self._who = who
        self.is_down = False

    def failed(self, error: Exception) -> None:
        if not self.is_down:
            unexpected = None if isinstance(error, BanditdError) else error
            log.warning("%s cannot use the store, and will keep trying. %s", self._who, error, exc_info=unexpected)
        self.is_down = True

    def succeeded(self) -> None:
        if self.is_down:
            log.info("%s can use the store again.", self._who)
        self.is_down = False
