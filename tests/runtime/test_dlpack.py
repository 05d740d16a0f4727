"""What DLPack capsules say, and what producers ask of their consumer."""

import contextlib
import ctypes
import struct

import numpy as np
import pytest
import torch

from snugfit import runtime as rt

READ_ONLY, COPIED = 1, 2


def flags(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return struct.unpack("IIPPQ", ctypes.string_at(address, struct.calcsize("IIPPQ")))[-1]


@pytest.mark.parametrize(("copy", "expected"), [(True, COPIED), (False, READ_ONLY), (None, READ_ONLY)])
def test_a_copy_is_flagged_as_one(copy, expected):
    tensor = rt.from_blob(bytes(16), [4])
    assert flags(tensor.__dlpack__(max_version=(1, 1), copy=copy)) == expected


def test_a_torch_tensor_is_exported_with_its_own_gpu_current(monkeypatch):
    current = [0]

    @contextlib.contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    class OnSecondGpu(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, **_):
            if current[-1] != 1:
                raise BufferError("another GPU is current")
            return np.arange(4.0).__dlpack__()

    monkeypatch.setattr(torch.cuda, "device", device)
    assert rt.from_dlpack(OnSecondGpu()).numpy().tolist() == [0, 1, 2, 3]
    assert current == [0]
