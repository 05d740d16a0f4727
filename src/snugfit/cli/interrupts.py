"""Ctrl-C ends a command with exit code 130 and no traceback, wherever it arrives."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType

from snugfit.cli import INTERRUPTED

_tidiers: list[Callable[[], None]] = []


@contextlib.contextmanager
def tidying(tidy: Callable[[], None]) -> Iterator[None]:
    """Call `tidy` afterwards, even if Ctrl-C ends the process on the spot."""
    _tidiers.append(tidy)
    try:
        yield
    finally:
        tidy()
        _tidiers.remove(tidy)


def _exit_now() -> None:
    try:
        for tidy in _tidiers:
            tidy()
    finally:
        os._exit(INTERRUPTED)


@contextlib.contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """For the rest of the process. A library may turn a KeyboardInterrupt into another error."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # such as in a background job
        yield
        return
    interrupted = finished = False

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        if finished or _is_importing(frame):  # nothing is half written, and an extension module might abort
            _exit_now()
        raise KeyboardInterrupt

    report = sys.unraisablehook
    sys.unraisablehook = lambda failure: _exit_now() if interrupted else report(failure)
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception:
        if interrupted:
            sys.exit(INTERRUPTED)
        raise
    finally:
        finished = True


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None
