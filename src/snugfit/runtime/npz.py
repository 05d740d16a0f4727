"""Inputs and outputs as numpy arrays, and .npz files of them. The arrays are positional: arr_0, arr_1, ..."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from snugfit.errors import InputError
from snugfit.files import PathLike, atomic_write
from snugfit.formats import program as p
from snugfit.runtime import elements
from snugfit.runtime.tensor import Tensor


def read_npz(path: PathLike) -> list[Any]:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise InputError(f"{path} is not an .npz file; write one with numpy.savez(path, first, second, ...)")
            file.seek(0)
            with np.load(file) as archive:
                arrays = dict(archive)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    names = [f"arr_{position}" for position in range(len(arrays))]
    if set(names) != arrays.keys():
        raise InputError(f"the arrays in {path} must be named arr_0, arr_1, ..., not {', '.join(sorted(arrays)[:8])}")
    return [arrays[name] for name in names]


def write_npz(path: PathLike, outputs: Sequence[Any]) -> None:
    with atomic_write(path) as file:  # None has no array but a pickled one, so it is written as an empty one
        np.savez(file, *(np.empty(0) if output is None else output for output in outputs))


def sample_inputs(method: p.Method) -> list[Any]:
    """Seeded normal floats at the largest shapes. Integers are 0, which is a valid token, position and index."""
    random = np.random.default_rng(0)
    inputs = []
    for spec in (method.values[index] for index in method.inputs):
        if not isinstance(spec, p.Tensor):
            inputs.append(getattr(spec, "value", None))
            continue
        native = elements.to_numpy(spec.dtype)
        dtype = _carrier(spec.dtype.name) if native is None else native
        inputs.append((random.standard_normal if dtype.kind in "fc" else np.zeros)(spec.sizes).astype(dtype))
    return inputs


def to_input(given: Any, spec: p.Value) -> Any:
    """Where numpy lacks the input's type, float32 stands for it."""
    if not isinstance(given, np.ndarray):
        return given
    if isinstance(spec, p.Null) and not given.size:
        return None
    if (
        isinstance(spec, p.Tensor)
        and elements.to_numpy(spec.dtype) is None
        and given.dtype == _carrier(spec.dtype.name)
    ):
        import torch

        return torch.from_numpy(given.copy()).to(getattr(torch, spec.dtype.name))
    return given


def to_array(output: Any) -> Any:
    if isinstance(output, list):
        return [to_array(item) for item in output]
    if not isinstance(output, Tensor):
        return output
    if elements.to_numpy(output.dtype) is not None:
        return output.to("cpu").numpy()
    import torch

    return torch.from_dlpack(output.to("cpu")).to(getattr(torch, _carrier(output.dtype.name).name)).numpy()


def _carrier(name: str) -> np.dtype[Any]:
    return np.dtype(np.complex64 if name.startswith("complex") else np.float32)
