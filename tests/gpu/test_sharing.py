"""GPU memory shared with torch. What every device must do is in tests/runtime/test_conformance.py."""

import numpy as np
import pytest
import torch

from snugfit import runtime as rt
from tests.runtime.programs import WEIGHT, assert_close, floats, layer

X = floats(2, 4)


@pytest.mark.parametrize("share", [torch.from_dlpack, torch.as_tensor], ids=["dlpack", "array interface"])
def test_torch_computes_in_our_memory(gpu, share):
    ours = rt.from_dlpack(X).to(gpu).permute([1, 0])
    theirs = share(ours)
    assert theirs.is_cuda and theirs.data_ptr() == ours.address
    theirs.mul_(2)
    assert_close(ours, 2 * X.T)


def test_a_torch_tensor_is_an_arena(gpu):
    arena = torch.zeros(16, device="cuda:0")
    with rt.load(layer("cuda:0"), memory=rt.MemoryManager([rt.empty([8]), arena])) as program:
        for _ in range(3):
            assert_close(program(X)[0], np.tanh(X @ WEIGHT))
    assert_close(rt.from_dlpack(arena[8:].view(2, 4)), X @ WEIGHT)


def test_a_stream_carries_pinned_memory_there_and_back(gpu):
    source, result = rt.from_dlpack(X).to(gpu.pinned()), rt.empty([2, 4], device=gpu.pinned())
    with gpu.stream() as stream:
        result.copy_(rt.empty([2, 4], device=gpu).copy_(source, stream=stream), stream=stream)
    assert_close(result, X)


def test_a_host_address_is_not_taken_for_gpu_memory(gpu):
    with pytest.raises(rt.AccessError):
        rt.from_blob(X.ctypes.data, [8], device=gpu)


def test_a_second_gpu_leaves_the_current_one_as_it_was(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    with rt.load(layer("cuda:1")) as program:
        for _ in range(3):
            assert_close(program(rt.from_dlpack(X).to(gpu))[0], np.tanh(X @ WEIGHT))
    assert torch.cuda.current_device() == 0


def test_a_torch_tensor_on_another_gpu_is_accepted(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    assert_close(rt.from_dlpack(torch.from_numpy(X).to("cuda:1")), X)
    assert torch.cuda.current_device() == 0
