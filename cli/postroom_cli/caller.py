"""Who runs a command. Whoever holds the database's URL can do anything, so only the name matters."""

import getpass
import os

from postroom_core.access.callers import Caller, Permission
from postroom_core.access.producers import DEFAULT_PRODUCER


def local_caller() -> Caller:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container may run under a user id that has no name.
        user = str(os.getuid())
    return Caller(DEFAULT_PRODUCER, f"cli:{user}", frozenset(Permission))
