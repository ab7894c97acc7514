"""Writes JSON logs. The text of libraries' messages and errors is left out, since it can quote input and URLs."""

import logging
import sys
import traceback
from pathlib import Path
from typing import Any

import structlog

from postroom.enums import Choice
from postroom.errors import PostroomError
from postroom_core.runtime.database import sqlstate
from postroom_core.runtime.settings import Settings

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class Level(Choice):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogSettings(Settings, frozen=True):
    log_level: Level = Level.INFO


def first_failure(error: BaseException) -> BaseException:
    return first_failure(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def describe_error(error: BaseException) -> dict[str, Any]:
    """Returns an error's class, code and location as log fields. Only our own errors have text that is safe."""
    error = first_failure(error)
    fields: dict[str, Any] = {"error": type(error).__name__}
    if isinstance(error, PostroomError):
        fields["reason"] = str(error)
    if state := sqlstate(error):
        fields["sqlstate"] = state
    own_frames = [
        f"{Path(frame.f_code.co_filename).name}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("postroom")
    ]
    if own_frames:
        fields["at"] = " > ".join(own_frames[-4:])
    return fields


class _LibraryHandler(logging.Handler):
    """Logs where a library issued a warning, but not the warning's text."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        place = f"{record.filename}:{record.lineno}"
        log.warning("library_warning", logger=record.name, place=place, **(describe_error(error) if error else {}))


def configure_logs(level: Level) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level.value),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
