"""What the client raises."""

from collections.abc import Sequence

from postroom.errors import PostroomError
from postroom.results import Reason


class UnconfirmedError(PostroomError):
    """The commands may or may not have arrived. Sending them again under `idempotency_keys` doubles none."""

    def __init__(self, message: str, idempotency_keys: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.idempotency_keys = list(idempotency_keys)


class ApiError(PostroomError):
    """The API turned a request down. A refused command is a result, not this."""

    def __init__(self, message: str, status: int = 0, reasons: Sequence[Reason] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.reasons = list(reasons)
