class ServiceError(Exception):
    """A call failed. Branch on `code`; `message` is for people. `status` is HTTP's, if there was an answer."""

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(code, message, status)
        self.code, self.message, self.status = code, message, status

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Unreachable(ServiceError):
    """No answer came in time, or only a 5xx. The call may still have taken effect."""
