"""Sharing memory with buffers, numpy and torch."""

import array
import copy
import mmap
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

from snugfit import runtime as rt
from snugfit.dtypes import DTYPES
from snugfit.errors import InputError, UnsupportedError
from snugfit.runtime.elements import STORED_AS


def test_importing_the_runtime_needs_only_numpy():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "cuda", "executorch", "typer", "rich"]))
        from snugfit import runtime
        kept = runtime.empty([2], device=runtime.EmulatedBackend()).to("cpu").__dlpack__()  # outlives the interpreter
    """
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_torch_shares_each_dtype_both_ways(dtype):
    ours = rt.empty([4, 6], dtype).narrow(1, 2, 3).permute([1, 0])
    theirs = torch.from_dlpack(ours)
    back = rt.from_dlpack(theirs)
    assert theirs.dtype == getattr(torch, STORED_AS.get(dtype.name, dtype.name))
    assert (theirs.data_ptr(), theirs.shape, theirs.stride()) == (ours.address, ours.sizes, ours.strides)
    assert (back.address, back.sizes, back.strides) == (ours.address, ours.sizes, ours.strides)
    assert back.reinterpret(dtype).dtype == dtype


def test_numpy_shares_both_ways():
    source = np.arange(12.0).reshape(3, 4)
    ours = rt.from_dlpack(source[1:, ::2])
    assert np.shares_memory(np.from_dlpack(ours), source)
    ours.numpy()[0, 1] = -1
    assert source[1, 2] == -1 and (np.from_dlpack(ours) == source[1:, ::2]).all()
    assert not np.shares_memory(np.array(ours), source)
    with pytest.raises(UnsupportedError, match="copy it first"):
        rt.from_dlpack(source[::-1])
    with pytest.raises(UnsupportedError, match="numpy has no bfloat16"):
        rt.empty([1], torch.bfloat16).numpy()


@pytest.mark.parametrize("export", [np.from_dlpack, torch.from_dlpack, rt.Tensor.numpy, rt.Tensor.__dlpack__])
def test_an_export_keeps_released_memory_until_it_goes(export):
    with rt.Tracker() as tracker:
        tensor = rt.empty([16])
        exported = export(tensor)
        tensor.storage.release()
        held = tracker.sample("exported")
        del exported
        assert [sample.usage[tensor.device].total for sample in (held, tracker.sample("gone"))] == [64, 0]


@pytest.mark.parametrize("make", [lambda: np.ones(4), lambda: torch.ones(4), lambda: array.array("d", [1] * 4)])
def test_an_import_keeps_its_lender(make):
    lender = make()
    if isinstance(lender, torch.Tensor):  # a torch tensor's memory outlives its Python object
        inner = np.ones(4)
        alive, lender = weakref.ref(inner), torch.from_numpy(inner)
        del inner
    else:
        alive = weakref.ref(lender)
    tensor = rt.from_dlpack(lender) if hasattr(lender, "__dlpack__") else rt.from_blob(lender, [4], "float64")
    del lender
    assert alive() is not None and tensor.numpy().tolist() == [1] * 4
    del tensor
    assert alive() is None


def test_buffers_are_borrowed_in_place():
    for buffer in (bytearray(16), mmap.mmap(-1, 16), memoryview(bytearray(16))):
        rt.from_blob(buffer, [2], "int32", offset=1).copy_(rt.from_dlpack(np.array([-1, -1], np.int32)))
        assert bytes(buffer[:]) == bytes(4) + b"\xff" * 8 + bytes(4)
    resizable = bytearray(16)
    tensor = rt.from_blob(resizable, [4])
    with pytest.raises(BufferError):
        resizable.clear()
    assert not tensor.storage.is_owning


def test_read_only_memory_stays_so():
    tensor = rt.from_blob(bytes(8), [2])
    assert not tensor.numpy().flags.writeable and rt.from_dlpack(tensor.numpy()).storage.is_read_only
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert torch.from_dlpack(tensor.__dlpack__(copy=True)).data_ptr() != tensor.address


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rt.empty([2, -1]), "a size must be"),
        (lambda: rt.empty(3), "sequence"),
        (lambda: rt.empty([2], "flaot32"), "did you mean 'float32'"),
        (lambda: rt.empty_strided([2, 2], [1]), "as many strides"),
        (lambda: rt.from_blob("text", [1]), "an address or a buffer"),
        (lambda: rt.from_blob(np.zeros((4, 4))[:, 0], [1]), "contiguous"),
        (lambda: rt.from_dlpack([1, 2]), "DLPack"),
        (lambda: rt.from_dlpack(torch.ones(1, requires_grad=True)), "cannot be shared"),
        (lambda: rt.Storage.allocate(8, alignment=24), "power of two"),
        (lambda: rt.empty([2, 3]).permute([1, 0]).view([6]), "cannot be viewed"),
        (lambda: rt.empty([2, 3]).permute([0, 0]), "not an order"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_an_address_cannot_be_copied_into_a_second_owner():
    with pytest.raises(TypeError, match="clone"):
        copy.deepcopy(rt.empty([2]))
