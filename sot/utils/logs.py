"""sot's loggers. They say nothing unless asked."""

from __future__ import annotations

import logging
import sys

from sot.utils.settings import ENV_LOG_LEVEL

EVERY_PASS = 100

logger = logging.getLogger("sot.translation")
code_logger = logging.getLogger("sot.code")
code_level: int | None = None


def configure(which: logging.Logger, level: int, also_to_stdout: bool) -> None:
    which.setLevel(level)
    streams = [] if level == logging.NOTSET else [sys.stderr, sys.stdout] if also_to_stdout else [sys.stderr]
    which.handlers = [logging.StreamHandler(stream) for stream in streams]
    which.propagate = not streams


def wants(level: int) -> bool:
    """`level` is on the scale of SOT_LOG_LEVEL. The logger's own level can ask for the first two."""
    return ENV_LOG_LEVEL.get() >= level or (level <= 2 and logger.isEnabledFor(_severity(level)))


def log(level: int, message: str, *args: object) -> None:
    """Goes to the program's own handlers if it has any, and otherwise to stderr."""
    if wants(level):
        record = logger.makeRecord(logger.name, _severity(level), __file__, 0, message, args, None)
        (logger if logger.hasHandlers() or not logging.lastResort else logging.lastResort).handle(record)


def _severity(level: int) -> int:
    return logging.INFO if level == 1 else logging.DEBUG
