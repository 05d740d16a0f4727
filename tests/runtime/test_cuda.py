"""The CUDA back end's own duties, against the stand-in for the driver."""

import gc
import inspect
import re
import sys
import threading

import numpy as np
import pytest

from snugfit import runtime as rt
from snugfit.errors import InputError, MissingExtraError
from snugfit.runtime import _capsule
from snugfit.runtime.backends import cuda

DATA = np.arange(6, dtype=np.float32)


def test_the_stand_in_has_the_bindings_own_signatures(driver):
    from cuda.bindings import driver as real

    used = set(re.findall(r'"(cu[A-Z]\w+)"', inspect.getsource(cuda)))
    assert used == {name for name in dir(driver) if name.startswith("cu")}
    for name in used:
        documentation = getattr(real, name).__doc__
        declared = re.match(rf"{name}\((.*)\)", documentation)[1]
        ours = inspect.signature(getattr(driver, name)).parameters
        assert len(ours) == len(declared.split(",") if declared else []), name
        results = re.findall(r"^ *\w+ : ", documentation.partition("Returns\n")[2], re.MULTILINE)
        driver.failures[name] = "UNKNOWN"
        assert len(getattr(driver, name)(*ours)) == 1 + len(results), name


def test_the_stand_in_is_strict(driver):
    status = driver.CUresult
    assert driver.cuDeviceGetCount()[0] == status.CUDA_ERROR_NOT_INITIALIZED
    first, second = rt.get_backend("cuda:0"), rt.get_backend("cuda:1")
    assert driver.cuMemAlloc(8)[0] == status.CUDA_ERROR_INVALID_CONTEXT
    with first.guard():
        address = int(driver.cuMemAlloc(8)[1])
        with second.guard():
            assert driver.cuMemFree(address) == (status.CUDA_ERROR_INVALID_CONTEXT,)
            assert driver.cuMemsetD8Async(address, 0, 8, 0) == (status.CUDA_ERROR_INVALID_VALUE,)
        assert driver.cuMemsetD8Async(address, 0, 9, 0) == (status.CUDA_ERROR_INVALID_VALUE,)
        assert driver.cuMemsetD8Async(address, 0, 8, 0) == (status.CUDA_SUCCESS,)
        assert driver.cuMemFree(address) == (status.CUDA_SUCCESS,)
        assert driver.faults.pop() == "memory was freed while a copy still used it"
        assert driver.cuMemFree(address) == (status.CUDA_ERROR_INVALID_VALUE,)


def test_the_guard_restores_the_previous_device_after_an_exception(driver):
    with rt.get_backend("cuda:0").guard():
        with pytest.raises(KeyError), rt.get_backend("cuda:1").guard():
            assert driver.stack[-1] == 1
            raise KeyError
        assert driver.stack == [0]


def test_each_call_runs_in_its_own_device_whichever_is_current(driver):
    with rt.get_backend("cuda:0").guard():
        tensor = rt.from_dlpack(DATA).to("cuda:1").to("cuda:0").to("cuda:1")
        assert [block.device for block in driver.blocks.values()] == [1]
        assert (tensor.to("cpu").numpy() == DATA).all()
        del tensor


def test_another_thread_can_use_and_free_memory(driver):
    tensors, results = [rt.from_dlpack(DATA).to("cuda:1")], []
    thread = threading.Thread(target=lambda: results.append(tensors.pop().to("cpu").numpy()))
    thread.start()
    thread.join()
    assert (results[0] == DATA).all() and not driver.blocks


def test_the_context_is_held_until_the_last_tensor_has_gone(driver):
    tensor = rt.empty([4], device=rt.CudaBackend("cuda:1"))
    assert driver.retained == [0, 1]
    del tensor
    assert driver.retained == [0, 0]


def test_bad_pointers_and_double_frees_raise(driver):
    gpu, tensor = rt.get_backend("cuda:0"), rt.empty([4], device="cuda:1")
    with pytest.raises(rt.AccessError, match="memory of cuda:1, not of cuda:0"):
        rt.from_blob(tensor.address, [4], device=gpu)
    pinned = rt.empty([4], device=tensor.storage.backend.pinned())
    for address, count in ((DATA.ctypes.data, 4), (pinned.address, 4), (tensor.address, 5)):
        with pytest.raises(rt.AccessError, match="not memory of cuda:1"):
            rt.from_blob(address, [count], device="cuda:1")
    with pytest.raises(rt.DeviceError, match="cuMemcpyHtoDAsync failed on cuda:0 with CUDA_ERROR_INVALID_VALUE"):
        gpu.copy(tensor.address, DATA.ctypes.data, 4, rt.Direction.TO_DEVICE)
    address = gpu.allocate(8, 16)
    gpu.free(address)
    with pytest.raises(rt.AccessError, match="not an allocation"):
        gpu.free(address)
    assert driver.calls.count("cuMemFree") == 1


def exercise():
    gpu = rt.CudaBackend("cuda:0")
    address = gpu.allocate(64, 16)
    host = gpu.pinned()
    pinned = host.allocate(64, 16)
    gpu.zero(address, 64)
    gpu.check_range(address, 64)
    gpu.copy(address, pinned, 8, rt.Direction.TO_DEVICE)
    gpu.copy(address + 8, address, 8, rt.Direction.WITHIN)
    gpu.copy(pinned, address, 8, rt.Direction.TO_HOST)
    gpu.memory_info()
    gpu.stream().close()
    host.free(pinned)
    gpu.free(address)


def test_every_return_code_is_checked(driver, monkeypatch):
    exercise()
    functions = set(driver.calls) - {"cuDevicePrimaryCtxRelease"}  # it runs in a finalizer, which cannot raise
    assert len(functions) == len([name for name in dir(driver) if name.startswith("cu")]) - 1
    for function in functions:
        failing = type(driver)()
        failing.failures[function] = "ILLEGAL_ADDRESS"
        monkeypatch.setattr(cuda, "_load_driver", lambda failing=failing: failing)
        with pytest.raises((rt.DeviceError, rt.AccessError), match=f"{function} failed .* CUDA_ERROR_ILLEGAL_ADDRESS"):
            exercise()
        assert failing.stack == [] or function == "cuCtxPopCurrent"


def test_a_stream_copies_in_the_background_and_keeps_its_memory(driver):
    gpu = rt.get_backend("cuda:1")
    result = rt.empty([6], device=gpu.pinned()).copy_(rt.from_dlpack(0 * DATA))
    with gpu.stream() as stream:
        there = rt.empty([6], device=gpu).copy_(rt.from_dlpack(DATA).to(gpu.pinned()), stream=stream)
        result.copy_(there, stream=stream)
        del there
        gc.collect(0)
        assert not result.numpy().any() and len(driver.blocks) == 1
        stream.synchronize()
        assert (result.numpy() == DATA).all() and not driver.blocks
        with pytest.raises(InputError, match="a stream of cuda:1 cannot copy"):
            rt.empty([6], device="cuda:0").copy_(result, stream=stream)
        with pytest.raises(InputError, match="same layout"):
            rt.empty_strided([6], [2], device=gpu).copy_(result, stream=stream)
    with pytest.raises(rt.AccessError, match="closed"):
        stream.synchronize()


def test_exports_describe_the_gpu_memory_and_wait_for_it(driver):
    gpu = rt.get_backend("cuda:1")
    with gpu.stream() as stream:
        tensor = rt.empty([6], device=gpu).copy_(rt.from_dlpack(DATA), stream=stream).view([2, 3]).permute([1, 0])
        assert tensor.__cuda_array_interface__ == {
            "version": 3,
            "shape": (3, 2),
            "typestr": "<f4",
            "strides": (4, 12),
            "data": (tensor.address, False),
            "stream": None,
        }
        assert driver.queued == [[], []]
    assert _capsule.unpack(tensor.__dlpack__(stream=1))[1:3] == (tensor.address, (2, 1))

    class Producer:
        __dlpack__, __dlpack_device__ = staticmethod(tensor.__dlpack__), staticmethod(tensor.__dlpack_device__)

    again = rt.from_dlpack(Producer())
    assert (again.device, again.address, again.strides) == (tensor.device, tensor.address, (1, 3))
    for elsewhere in ("cpu", rt.EmulatedBackend()):
        assert not hasattr(rt.empty([1], device=elsewhere), "__cuda_array_interface__")


def test_an_absent_gpu_is_one_line_and_never_an_emulation(driver, monkeypatch):
    with pytest.raises(rt.DeviceError, match=r"^cuda:2 is not available: the number of GPUs here is 2; .*--emulate$"):
        rt.empty([1], device="cuda:2")
    driver.devices = 0
    with pytest.raises(rt.DeviceError, match="CUDA_ERROR_NO_DEVICE"):
        rt.empty([1], device="cuda:0")

    def no_library(flags):
        raise RuntimeError("failed to dlopen libcuda.so.1")

    driver.cuInit = no_library
    with pytest.raises(rt.DeviceError, match="no NVIDIA driver was found"):
        rt.empty([1], device="cuda:0")
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(MissingExtraError, match="'cuda' extra"):
        rt.empty([1], device="cuda:0")
