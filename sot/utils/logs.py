"""sot's loggers. They say nothing unless asked."""

from __future__ import annotations

import logging
from typing import TextIO

EVERY_PASS = 100

logger = logging.getLogger("sot.translation")
code_logger = logging.getLogger("sot.code")
code_level: int | None = None


def configure(which: logging.Logger, level: int, extra_stream: TextIO | None) -> None:
    which.setLevel(level)
    streams = [] if level == logging.NOTSET else [None, *[extra_stream] * bool(extra_stream)]
    which.handlers = [logging.StreamHandler(stream) for stream in streams]
    which.propagate = not streams
