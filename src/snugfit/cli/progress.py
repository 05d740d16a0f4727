"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from snugfit.cli.interrupts import tidying
from snugfit.progress import Progress
from snugfit.report.text import plain
from snugfit.sizes import format_size

_QUIET_SECONDS = 2.0  # short runs show no progress
_LOG_INTERVAL_SECONDS = 5.0
_REDRAW_SECONDS = 0.2
_CELLS = 20
_ECHO = len("^C")  # a terminal prints it after the bar


@contextlib.contextmanager
def showing_progress(task: str) -> Iterator[Callable[[str], None]]:
    """A `progress` callback. The bar needs no call of it to appear, and names `task` until there is one."""
    if not sys.stderr.isatty():
        yield _logger()
        return
    bar = _Bar(task, sys.stderr.fileno())
    with tidying(bar.close):
        threading.Thread(target=bar.run, daemon=True).start()
        yield bar.update


def _logger() -> Callable[[str], None]:
    due = time.monotonic() + _QUIET_SECONDS

    def log(message: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_INTERVAL_SECONDS
            print(plain(message), file=sys.stderr, flush=True)

    return log


def bar_line(state: Progress, seconds: float) -> str:
    if state.fraction is None:  # a mark that goes to and fro
        cells, share = " " * abs((int(seconds / _REDRAW_SECONDS) % (2 * _CELLS - 6)) - _CELLS + 3) + "###", ""
    else:
        done = min(max(state.fraction, 0), 1)
        cells, share = ("#" * int(done * _CELLS)).ljust(_CELLS, "-"), f" {int(done * 100)}%"
    best = "" if state.best_ram is None else f"  best RAM {format_size(state.best_ram)}"
    return f"[{cells:<{_CELLS}}]{share}  {seconds:.0f} s{best}  {plain(state)}"


class _Bar:
    """One line, drawn with carriage returns alone, so that even a killed process leaves no terminal mode set."""

    def __init__(self, task: str, terminal: int) -> None:
        self._state, self._terminal = Progress(task), terminal
        self._started = time.monotonic()
        self._shown = 0
        self._closed = threading.Event()
        self._drawing = threading.RLock()

    def update(self, message: str) -> None:
        """Figures that a message lacks stay as they were."""
        new, old = message if isinstance(message, Progress) else Progress(message), self._state
        self._state = Progress(
            message,
            old.fraction if new.fraction is None else new.fraction,
            old.best_ram if new.best_ram is None else new.best_ram,
        )

    def run(self) -> None:
        pause = _QUIET_SECONDS
        while not self._closed.wait(pause):
            pause = _REDRAW_SECONDS
            with self._drawing, contextlib.suppress(OSError):  # the terminal may be gone
                if not self._closed.is_set():
                    self._draw(bar_line(self._state, time.monotonic() - self._started))

    def close(self) -> None:
        with self._drawing, contextlib.suppress(OSError):
            self._closed.set()
            if self._shown:
                os.write(self._terminal, b"\r%s\r" % (b" " * min(self._shown + _ECHO, self._columns() - 1)))

    def _draw(self, text: str) -> None:
        line = text.encode("ascii", "backslashreplace").ljust(self._shown)[: max(self._columns() - 1 - _ECHO, 0)]
        self._shown = len(line)
        os.write(self._terminal, b"\r" + line)

    def _columns(self) -> int:
        return os.get_terminal_size(self._terminal).columns or 80
