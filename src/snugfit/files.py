"""Reading and writing whole files without losing anything."""

from __future__ import annotations

import contextlib
import mmap
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from snugfit.errors import InputError

PathLike = str | os.PathLike[str]

_OPEN_FILES = "/proc/self/fd"


def map_file(path: PathLike) -> mmap.mmap | bytes:
    """The file's bytes, read-only and paged in only when touched."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISFIFO(status.st_mode):
                return file.read()
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"cannot read {path}: not a regular file")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """False if either does not exist."""
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _open_nameless(folder: Path) -> int | None:
    """A new file that not even a killed process leaves behind, where the system and the folder allow one."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` when the block ends well, and vanishes when it does not."""
    final = Path(os.path.realpath(path))
    partial = final.parent / f".snugfit-{secrets.token_hex(6)}.partial"
    try:
        if final.exists() and not (final.is_file() and os.access(final, os.W_OK)):
            raise InputError(f"cannot write {path}: it is {'read-only' if final.is_file() else 'not a regular file'}")
        nameless = _open_nameless(final.parent)
        with open(partial, "x+b") if nameless is None else open(nameless, "r+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # Python follows the link only if given a descriptor, which an absolute path then leaves unused.
                os.link(f"{_OPEN_FILES}/{nameless}", partial, src_dir_fd=nameless)
        if final.exists():
            shutil.copymode(final, partial)
        os.replace(partial, final)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
