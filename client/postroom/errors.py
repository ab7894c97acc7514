"""Errors whose text was written for people and is safe to show."""


class PostroomError(Exception):
    """The message says what is wrong and what to do. It never holds an address, content or a secret."""


class NotFoundError(PostroomError):
    """The thing named does not exist."""


class ConflictError(PostroomError):
    """The thing exists, but its state rules out what was asked."""
