"""sot's loggers. They say nothing unless asked."""

from __future__ import annotations

import logging
import sys

EVERY_PASS = 100

logger = logging.getLogger("sot.translation")
code_logger = logging.getLogger("sot.code")
code_level: int | None = None


def configure(which: logging.Logger, level: int, also_to_stdout: bool) -> None:
    which.setLevel(level)
    streams = [] if level == logging.NOTSET else [sys.stderr, sys.stdout] if also_to_stdout else [sys.stderr]
    which.handlers = [logging.StreamHandler(stream) for stream in streams]
    which.propagate = not streams
