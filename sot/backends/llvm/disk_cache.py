"""Keeps machine code between processes.

What is read here gets executed, so the folder and each file must be the user's own and closed to other writers, and a
file must match its checksum. Any failure of the disk is a miss.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import platformdirs

from sot.utils.logs import logger
from sot.utils.settings import ENV_CACHE_DIR, ENV_CACHE_MEGABYTES, ENV_DISK_CACHE

# The folder may hold the user's other files too, so only these names are ever deleted.
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.sot(\.[0-9a-f]{16})?")
_CHECKSUM_BYTES = 32
_BLOCK_BYTES = 4096
_SHARES = 16  # Names with the same first digit share a part of the space, so a store looks at few files.


def name_for(*everything_that_matters: object) -> str:
    return hashlib.sha256(repr(everything_that_matters).encode()).hexdigest() + ".sot"


def load(name: str) -> bytes | None:
    with suppress(OSError), _folder() as folder, open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
        if _is_private(file.fileno()):
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(name, content):
                with suppress(OSError):  # A read-only disk still serves.
                    os.utime(file.fileno())
                return content
    return None


def store(name: str, content: bytes) -> None:
    draft = f"{name}.{os.urandom(8).hex()}"
    with suppress(OSError), _folder() as folder:
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(_checksum(name, content) + content)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
        _evict(folder, name[0])


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _is_private(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


@cache
def _warn_of_refusal(path: str) -> None:
    logger.warning("sot does not use %s as its disk cache, because another user owns it or can write to it", path)


@contextmanager
def _folder() -> Iterator[int]:
    """A descriptor, so that the folder which was checked is the one that is used."""
    if not ENV_DISK_CACHE.get():
        raise PermissionError("the disk cache is off")
    path = os.path.expanduser(ENV_CACHE_DIR.get() or platformdirs.user_cache_dir("sot"))
    os.makedirs(path, 0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(folder):
            _warn_of_refusal(path)
            raise PermissionError(path)
        yield folder
    finally:
        os.close(folder)


def _evict(folder: int, first_digit: str) -> None:
    """Keeps the files of one share that were used last."""
    files = []
    for name in os.listdir(folder):
        if name[0] == first_digit and _OWN_NAME.fullmatch(name):
            with suppress(FileNotFoundError):  # Another process may be doing the same.
                status = os.stat(name, dir_fd=folder)
                files.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), name))
    room = (ENV_CACHE_MEGABYTES.get() << 20) // _SHARES
    for _, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
