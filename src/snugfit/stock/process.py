"""The parent's side: start the child, hand it jobs, and say how each ended. It never imports torch."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from typing import IO, Any

from snugfit.errors import UnsupportedError
from snugfit.stock.child import FORKS
from snugfit.stock.job import ENDED, LOADED, MEASURED, READY, REFUSED, RETURNED, UNAVAILABLE, Job, Measurement

_START = "import sys; sys.path[:] = sys.argv[1:]; from snugfit.stock.child import main; main()"
_START_SECONDS = 300.0
_CLOSED, _TIMED_OUT = "closed", "timed out"
_LOG_LINE = re.compile(r"^(?:[EF] [\d:.]+ executorch:|\[)(?!cpuinfo|threadpool)[\w.]+:\d+\] (.*)", re.MULTILINE)
_CAUSE_LENGTH = 240

Messages = queue.SimpleQueue[tuple[str, Any]]


class UnavailableError(UnsupportedError):
    """The stock runtime is not installed, or does not start."""


@dataclass(frozen=True)
class Failure:
    method: str
    call: int | None  # an index into the job's calls; None while loading
    reason: str
    timed_out: bool = False


@dataclass
class Outcome:
    outputs: list[tuple[Any, ...]] = field(default_factory=list)  # of each call before the failure
    failure: Failure | None = None
    longest_seconds: float = 0.0  # of one load or one call
    measured: Measurement | None = None


class StockRuntime:
    """Use it in a `with` block. Every job starts from a fresh process."""

    def __init__(self, environment: dict[str, str] | None = None) -> None:
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: Messages = queue.SimpleQueue()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def __enter__(self) -> StockRuntime:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._log.close()

    def run(self, job: Job) -> Outcome:
        """Raises UnavailableError if there is no runtime. Whatever else goes wrong is the outcome's `failure`."""
        process = self._process or self._start()
        assert process.stdin
        self._log.seek(0)  # the child shares this position
        self._log.truncate()
        with contextlib.suppress(OSError):  # if the child is gone, its channel closes too
            pickle.dump(job, process.stdin)
            process.stdin.flush()
        outcome, loading, refusal = Outcome(), [name for group in job.groups for name in group], None
        while True:
            started = time.monotonic()
            kind, content = self._receive(job.seconds)
            outcome.longest_seconds = max(outcome.longest_seconds, time.monotonic() - started)
            if kind == LOADED:
                loading.pop(0)
            elif kind == RETURNED:
                outcome.outputs.append(content)
            elif kind == MEASURED:
                outcome.measured = content
            elif kind == REFUSED:
                refusal = content
            else:
                break
        code = content if kind == ENDED else self._stop()
        done = len(outcome.outputs)
        if loading or done < len(job.calls):
            timed_out = kind == _TIMED_OUT
            reason = f"no answer in {job.seconds:.0f} seconds" if timed_out else self._reason(refusal, code)
            method = loading[0] if loading else job.calls[done].method
            outcome.failure = Failure(method, None if loading else done, reason, timed_out)
        return outcome

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self._environment,
                start_new_session=FORKS,
            )
        except OSError as error:
            raise UnavailableError(f"no process could be started for the stock runtime: {error}") from error
        self._messages = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(self._process.stdout, self._messages), daemon=True).start()
        kind, content = self._receive(_START_SECONDS)
        if kind == READY:
            return self._process
        code = self._stop()
        reason = "it hangs" if kind == _TIMED_OUT else self._reason(None, code)
        raise UnavailableError(content if kind == UNAVAILABLE else f"the stock runtime does not start: {reason}")

    def _receive(self, seconds: float) -> tuple[str, Any]:
        try:
            return self._messages.get(timeout=seconds)
        except queue.Empty:
            return _TIMED_OUT, None

    def _stop(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        assert process.stdin
        with contextlib.suppress(OSError):
            if FORKS:
                os.killpg(process.pid, signal.SIGKILL)
            else:
                process.kill()
        with contextlib.suppress(OSError):
            process.stdin.close()
        return process.wait()

    def _reason(self, refusal: str | None, code: int) -> str:
        """The bindings give only an error number; the cause is in the runtime's log."""
        self._log.seek(0)
        logged = _LOG_LINE.findall(self._log.read(1 << 20).decode(errors="replace"))
        causes = [
            line
            for line in logged
            if re.search(r"(?i)fail|missing|not |invalid|must|error|attempted|deprecated|unsupported", line)
        ]
        if refusal is None:
            ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            return f"the runtime crashed ({ending})" + (f": {causes[-1][:_CAUSE_LENGTH]}" if causes else "")
        return (causes[0] if causes else refusal).strip()[:_CAUSE_LENGTH]


def _listen(channel: IO[bytes], messages: Messages) -> None:
    with channel, contextlib.suppress(Exception):  # a child that dies may leave half a message
        while True:
            messages.put(pickle.load(channel))
    messages.put((_CLOSED, None))
