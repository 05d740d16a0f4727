"""The executor on the CUDA back end, with stand-ins for the driver and for torch's graph capture."""

import contextlib

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from snugfit import runtime as rt
from snugfit.device import CPU
from tests.runtime.programs import WEIGHT, Builder, assert_close, floats, layer

UP, DOWN = "et_copy::_h2d_copy.out", "et_copy::_d2h_copy.out"


class Graph(TorchDispatchMode):
    """As in CUDA, a capture changes no memory, and a replay runs no Python: only the kernels, on fixed addresses."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        written = [kwargs[item.name] for item in op._schema.arguments if item.is_out] or args[:1]
        returned = written[0] if len(written) == 1 else tuple(written)
        result = returned if op._schema.is_mutable else op(*args, **kwargs)
        self.kernels.append((op, args, kwargs, result))
        return result

    def replay(self):
        for op, args, kwargs, captured in self.kernels:
            fresh = op(*args, **kwargs)
            for place, result in zip(tree_leaves(captured), tree_leaves(fresh), strict=True):
                place.copy_(result)


@pytest.fixture
def graphs(driver, monkeypatch):
    captured = []

    @contextlib.contextmanager
    def capture(graph, **_):
        calls = len(driver.calls)
        with graph:
            yield
        assert len(driver.calls) == calls, "a copy, a wait or a free would have ended the capture"
        captured.append([str(op) for op, *_ in graph.kernels])

    monkeypatch.setattr(rt.CudaBackend, "kernel_address", lambda _, address: (CPU, address and driver.backing(address)))
    for name in ("device", "stream", "Stream", "current_stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    return captured


def run_layer(**options):
    with rt.load(layer("cuda:1"), **options) as program:
        for seed in range(4):
            x = floats(2, 4, seed=seed)
            assert_close(program(x)[0], np.tanh(x @ WEIGHT))
        return program["forward"].cuda_graphs


def test_kernels_between_transfers_are_captured_once_and_replayed(graphs, driver):
    assert run_layer() == 1
    assert graphs == [["aten.mm.out", "aten.tanh.out"]]
    assert driver.calls.count("cuMemHostAlloc") == 1  # the host arena is pinned
    assert driver.calls.count("cuMemcpyHtoDAsync") == 1 + 4


@pytest.mark.parametrize("options", [{"cuda_graphs": False}, {"checked": True}])
def test_graphs_can_be_off(graphs, options):
    assert run_layer(**options) == 0 and graphs == []


def test_a_failed_capture_warns_once_and_falls_back(graphs, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.cuda, "graph", refuse)
    with pytest.warns(UserWarning, match="could not be captured") as warnings:
        assert run_layer() == 0
    assert len(warnings) == 1


def test_state_advances_once_a_call_and_what_waits_stays_outside(graphs):
    b = Builder(16, (96, "cuda:0"))
    x, total = b.tensor([4], 0), b.tensor([4], 16, arena=2)
    b.call("add.out", total, b.call(UP, x, b.tensor([4], 0, arena=2)), 1, total)
    mask = b.call("gt.Scalar_out", total, 2.5, b.tensor([4], 32, arena=2, dtype="bool"))
    zero = b.constant(np.zeros((), np.float32), device="cuda:0")
    masked = b.call("index_put.out", total, [mask], zero, False, b.tensor([4], 48, arena=2))
    viewed = b.tensor([2, 2], device="cuda:0")
    b.emit("executorch_prim::et_view.default", masked, [2, -1], viewed)
    result = b.call("permute_copy.out", viewed, [1, 0], b.tensor([2, 2], 64, arena=2))
    with rt.load(b.build([x], [b.call(DOWN, result, b.tensor([2, 2], 0))])) as program:
        step = np.float32([0.1, 0.6, 0.9, 2])
        for count in range(1, 6):
            assert_close(program(step)[0], np.where(count * step > 2.5, 0, count * step).reshape(2, 2).T)
    assert graphs == [["aten.add.out", "aten.gt.Scalar_out"], ["aten.copy_.default"]]


def test_a_torch_without_cuda_is_one_line(driver, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(rt.DeviceError, match="cannot use cuda:0; install a CUDA build, or use --emulate"):
        rt.load(layer("cuda:0"))
