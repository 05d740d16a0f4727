"""Run code that may make the stock runtime abort."""

import faulthandler
import os
import pickle
import signal
import tempfile
import traceback

import torch

ABORTED = object()


def each_in_child(function, items):
    """`function` of each item, or ABORTED. One child does as many as it can, and keeps the runtime's log to itself."""
    results = []
    while len(results) < len(items):
        with tempfile.TemporaryFile() as sink:
            if not (child := os.fork()):
                _work(function, items[len(results) :], sink)
            status = os.waitpid(child, 0)[1]
            end = sink.seek(0, os.SEEK_END)
            sink.seek(0)
            while sink.tell() < end:
                results.append(pickle.load(sink))
        if os.WIFSIGNALED(status):
            results.append(ABORTED)
        elif status:
            raise AssertionError(results[-1])
    return results


def _work(function, items, sink):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    torch.set_num_threads(1)  # a pool's threads do not survive a fork
    for item in items:
        signal.alarm(120)
        try:
            result, failed = function(item), False
        except BaseException:
            result, failed = f"{item}\n{traceback.format_exc()}", True
        pickle.dump(result, sink)
        sink.flush()
        if failed:
            os._exit(1)
    os._exit(0)
