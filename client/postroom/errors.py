"""Errors whose messages are written for people and are safe to show."""

from collections.abc import Sequence

from postroom.results import Reason


class PostroomError(Exception):
    """The message says what is wrong and what to do. It never holds an address, content or a secret."""


class NotFoundError(PostroomError):
    """The named object does not exist."""


class ConflictError(PostroomError):
    """The object exists, but its state does not allow the operation."""


class UnconfirmedError(PostroomError):
    """The commands may or may not have arrived. It is safe to send them again with these `idempotency_keys`."""

    def __init__(self, message: str, idempotency_keys: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.idempotency_keys = list(idempotency_keys)


class ApiError(PostroomError):
    """The API rejected a request. A refused command does not raise this: it gets a result with the status REFUSED."""

    def __init__(self, message: str, status: int = 0, reasons: Sequence[Reason] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.reasons = list(reasons)
