"""The stock runtime's real heap, by heap_probe.cpp: on this machine, or on 64-bit Arm under qemu.

    host_probe().measure(program).peak
    arm_probe().measure(program, calls=1).outputs

A probe is built once, and kept in build/probes. `python -m tests.support.heap` builds both, and downloads the Arm
wheel for that; nothing else here downloads.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import platform
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("SNUGFIT_PROBES", ROOT / "build/probes"))
ARM_CPU = "neoverse-n1"

_SOURCES = (Path(__file__).with_name("heap_probe.cpp"), ROOT / "cpp/heap/counter.cpp")
_LIBRARIES = ("", "_kernels_optimized", "_kernels_quantized", "_backend_xnnpack", "_threadpool")
_ARM_COMPILER, _ARM_EMULATOR, _ARM_SYSTEM = "aarch64-linux-gnu-g++", "qemu-aarch64", "/usr/aarch64-linux-gnu"
_HEADER = struct.Struct("<qii16i16B")
_TYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
}


class NoProbeError(Exception):
    """A tool or a library is missing."""


@dataclass(frozen=True)
class Measurement:
    arenas: int
    loaded: int  # bytes held once the method has loaded
    settled: int  # and after the last call
    peak: int
    seconds: float  # the quickest call, by the clock
    cpu_seconds: float
    digest: str  # of the last call's outputs
    outputs: list[np.ndarray] = field(repr=False)  # of every call, in order


@dataclass(frozen=True)
class Probe:
    command: tuple[str, ...]
    language_model_libraries: tuple[Path, ...] = ()  # slow to load, since they need torch

    def measure(self, program, *, calls=2, threads=1, inputs=None) -> Measurement:
        """`program` is a path or bytes. `inputs` has a list of tensors for each call; they start over as needed."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if isinstance(program, bytes | bytearray | memoryview):
                (folder / "program.pte").write_bytes(program)
                program = folder / "program.pte"
            command = [*self.command, program, calls, "--threads", threads, "--outputs", folder / "outputs"]
            if inputs:
                (folder / "inputs").write_bytes(b"".join(_encode(np.asarray(x)) for call in inputs for x in call))
                command += ["--inputs", folder / "inputs"]
            if b"llama::" in Path(program).read_bytes():
                command += [word for library in self.language_model_libraries for word in ("--load", library)]
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise RuntimeError(f"the probe ended with {done.returncode}:\n{done.stderr[-2000:]}")
            return Measurement(**json.loads(done.stdout), outputs=_decode((folder / "outputs").read_bytes()))


def difference(wanted: Measurement, got: Measurement) -> float:
    """The largest, as a share of the output's largest value. It is 0 only if every bit is equal."""
    worst = 0.0
    for a, b in zip(wanted.outputs, got.outputs, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return float("inf")
        if a.tobytes() != b.tobytes():
            with np.errstate(all="ignore"):
                error = np.abs(a.astype(float) - b.astype(float)).max() / np.abs(a.astype(float)).max()
            worst = max(worst, float(np.nan_to_num(error, nan=np.inf, posinf=np.inf)), sys.float_info.min)
    return worst


@functools.cache
def host_probe() -> Probe:
    if platform.libc_ver()[0] != "glibc":
        raise NoProbeError("the heap is counted through glibc")
    wheel = Path(str(metadata.distribution("executorch").locate_file("executorch")))
    python = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    custom_operators = wheel / "extension/llm/custom_ops/libcustom_ops_aot_lib.so"
    return Probe((str(_built("g++", wheel)),), (python, custom_operators))


@functools.cache
def arm_probe(cpu: str | None = None, *, download: bool = False) -> Probe:
    """`cpu` is qemu's name for a core; by default QEMU_CPU, or else ARM_CPU. There are no language-model operators."""
    if missing := [tool for tool in (_ARM_COMPILER, _ARM_EMULATOR) if not shutil.which(tool)]:
        raise NoProbeError(f"{' and '.join(missing)} not found; Debian has g++-aarch64-linux-gnu and qemu-user")
    version = metadata.version("executorch").partition("+")[0]
    wheel = CACHE / f"executorch-{version}-aarch64"
    if not wheel.exists():
        if not download:
            raise NoProbeError("the Arm wheel has not been downloaded; run `python -m tests.support.heap`")
        _download(version, wheel)
    cpu = cpu or os.environ.get("QEMU_CPU", ARM_CPU)
    return Probe((_ARM_EMULATOR, "-L", _ARM_SYSTEM, "-cpu", cpu, str(_built(_ARM_COMPILER, wheel))))


def probe_or_skip(find=host_probe) -> Probe:
    """For tests: `find` is `host_probe` or `arm_probe`."""
    import pytest

    try:
        return find()
    except NoProbeError as error:
        pytest.skip(str(error))


def _download(version: str, wheel: Path) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        options = ["--quiet", "--no-deps", "--platform", "manylinux_2_28_aarch64", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"executorch=={version}"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as archive:
            wanted = ("executorch/lib/", "executorch/include/")
            archive.extractall(folder, [name for name in archive.namelist() if name.startswith(wanted)])
        Path(folder, "executorch").rename(wheel)


def _built(compiler: str, wheel: Path) -> Path:
    if not shutil.which(compiler):
        raise NoProbeError(f"{compiler} is not installed")
    if not (library := wheel / "lib/libexecutorch.so").exists():
        raise NoProbeError("this executorch wheel has no library to link against")
    key = b"".join(path.read_bytes() for path in (*_SOURCES, library)) + bytes(wheel)
    binary = CACHE / f"heap_probe-{hashlib.sha256(key).hexdigest()[:16]}"
    if binary.exists():
        return binary
    CACHE.mkdir(parents=True, exist_ok=True)
    partial = binary.with_suffix(f".{os.getpid()}")  # two test processes may build at once
    includes = (ROOT / "cpp/heap", wheel / "include", wheel / "include/executorch/runtime/core/portable_type/c10")
    command = [compiler, "-O1", "-std=c++17", "-Wno-deprecated-declarations", "-DC10_USING_CUSTOM_GENERATED_MACROS"]
    command += [*(f"-I{folder}" for folder in includes), *_SOURCES, "-o", partial, f"-L{wheel}/lib"]
    command += [f"-Wl,--no-as-needed,-rpath,{wheel}/lib", *(f"-lexecutorch{name}" for name in _LIBRARIES), "-ldl"]
    subprocess.run(command, check=True)
    return partial.replace(binary)


def _encode(array: np.ndarray) -> bytes:
    code = next(code for code, name in _TYPES.items() if name == array.dtype.name)
    order = range(array.ndim) if array.flags.c_contiguous else np.argsort([-s for s in array.strides], kind="stable")
    unused = [0] * (16 - array.ndim)
    header = _HEADER.pack(array.nbytes, code, array.ndim, *array.shape, *unused, *order, *unused)
    return header + array.transpose(tuple(order)).tobytes()


def _decode(data: bytes) -> list[np.ndarray]:
    arrays, at = [], 0
    while at < len(data):
        size, code, rank, *rest = _HEADER.unpack_from(data, at)
        sizes, order = rest[:rank], rest[16 : 16 + rank]
        at += _HEADER.size + size
        stored = np.frombuffer(data[at - size : at], _TYPES[code]).reshape([sizes[axis] for axis in order])
        arrays.append(stored.transpose(np.argsort(order).tolist()))
    return arrays


if __name__ == "__main__":
    try:
        print(*host_probe().command)
        print(*arm_probe(download=True).command)
    except NoProbeError as error:
        sys.exit(str(error))
