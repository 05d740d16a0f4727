"""A strict stand-in for `cuda.bindings.driver`, with two devices.

Each function keeps to its entry in NVIDIA's CUDA Driver API reference, and to the chapters on API and stream
synchronization. Where those leave the driver a choice, this takes the one that is least kind to its caller: a copy
happens only when something waits for it, freeing waits for nothing, and an address serves only in its own context.
Undefined behaviour is recorded in `faults`.
"""

import ctypes
import functools
import itertools
import threading
from dataclasses import dataclass, field

from cuda.bindings import driver as real

Status = real.CUresult
GRANULE = 512


class Refusal(Exception):
    pass


def refuse(name):
    raise Refusal(getattr(Status, f"CUDA_ERROR_{name}"))


def entry(results=0, *, needs_context=True):
    """The bindings return a tuple: the status, then the results, which are None after an error."""

    def decorate(function):
        @functools.wraps(function)
        def call(self, *arguments):
            self.calls.append(function.__name__)
            try:
                if injected := self.failures.pop(function.__name__, None):
                    refuse(injected)
                if not self.initialised and function.__name__ != "cuInit":
                    refuse("NOT_INITIALIZED")
                if needs_context and (not self.stack or not self.retained[self.stack[-1]]):
                    refuse("INVALID_CONTEXT")
                values = function(self, *arguments)
            except Refusal as refusal:
                return (refusal.args[0], *[None] * results)
            return (Status.CUDA_SUCCESS, *(values if results > 1 else [values] * results))

        return call

    return decorate


@dataclass
class Block:
    device: int
    size: int
    backing: object = field(repr=False)


class StandInDriver:
    CUresult = Status
    CUpointer_attribute = real.CUpointer_attribute
    CUmemorytype = real.CUmemorytype
    CUstream_flags = real.CUstream_flags
    CU_MEMHOSTALLOC_PORTABLE = real.CU_MEMHOSTALLOC_PORTABLE

    def __init__(self, devices=2, capacity=64 << 20):
        self.devices, self.capacity = devices, capacity
        self.initialised = False
        self.calls, self.faults, self.failures = [], [], {}
        self.retained = [0] * devices
        self.blocks, self.pinned, self.streams = {}, {}, {}
        self.queued = [[] for _ in range(devices)]  # (stream, addresses it uses, function)
        self._addresses = itertools.count((1 << 56) + 256, 1 << 32)  # 256-aligned, and no more
        self._handles = itertools.count(0x1000, 8)
        self._thread = threading.local()

    @property
    def stack(self):
        return vars(self._thread).setdefault("stack", [])

    def backing(self, address, nbytes=0, device=None):
        """The host address behind device memory, which only "kernels" may use."""
        for base, block in self.blocks.items():
            if base <= address and address + nbytes <= base + block.size and device in (None, block.device):
                return ctypes.addressof(block.backing) + address - base
        return refuse("INVALID_VALUE")

    @entry(needs_context=False)
    def cuInit(self, flags):
        if flags:
            refuse("INVALID_VALUE")
        if not self.devices:
            refuse("NO_DEVICE")
        self.initialised = True

    @entry(1, needs_context=False)
    def cuDeviceGetCount(self):
        return self.devices

    @entry(1, needs_context=False)
    def cuDeviceGet(self, ordinal):
        return real.CUdevice(ordinal) if 0 <= ordinal < self.devices else refuse("INVALID_DEVICE")

    @entry(1, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        """The context is not made current."""
        self.retained[int(device)] += 1
        return real.CUcontext(0x100 + int(device))

    @entry(needs_context=False)
    def cuDevicePrimaryCtxRelease(self, device):
        if not self.retained[int(device)]:
            refuse("INVALID_CONTEXT")
        self.retained[int(device)] -= 1
        if not self.retained[int(device)] and any(block.device == int(device) for block in self.blocks.values()):
            self.faults.append("a context was reset with memory in use")

    @entry(needs_context=False)
    def cuCtxPushCurrent(self, context):
        if int(context) - 0x100 not in range(self.devices):
            refuse("INVALID_CONTEXT")
        self.stack.append(int(context) - 0x100)

    @entry(1)
    def cuCtxPopCurrent(self):
        return real.CUcontext(0x100 + self.stack.pop())

    @entry()
    def cuCtxSynchronize(self):
        self._finish(len(self.queued[self.stack[-1]]))

    @entry(2)
    def cuMemGetInfo(self):
        return self._free(), self.capacity

    @entry(1)
    def cuMemAlloc(self, nbytes):
        if nbytes == 0:
            refuse("INVALID_VALUE")
        if nbytes > self._free():
            refuse("OUT_OF_MEMORY")
        address = next(self._addresses)
        self.blocks[address] = Block(self.stack[-1], nbytes, ctypes.create_string_buffer(b"\xcd" * nbytes))
        return real.CUdeviceptr(address)

    @entry()
    def cuMemFree(self, address):
        self._release(self.blocks, int(address))

    @entry(1)
    def cuMemHostAlloc(self, nbytes, flags):
        if flags & ~0b111:
            refuse("INVALID_VALUE")
        if nbytes > self.capacity:
            refuse("OUT_OF_MEMORY")
        block = Block(self.stack[-1], nbytes, ctypes.create_string_buffer(nbytes))
        self.pinned[ctypes.addressof(block.backing)] = block
        return ctypes.addressof(block.backing)

    @entry()
    def cuMemFreeHost(self, address):
        self._release(self.pinned, address)

    @entry(1)
    def cuPointerGetAttribute(self, attribute, address):
        for base, block in (*self.blocks.items(), *self.pinned.items()):
            if base <= address < base + block.size:
                kind = getattr(real.CUmemorytype, f"CU_MEMORYTYPE_{'HOST' if base in self.pinned else 'DEVICE'}")
                answers = {"DEVICE_ORDINAL": block.device, "MEMORY_TYPE": kind.value}
                return answers[attribute.name.removeprefix("CU_POINTER_ATTRIBUTE_")]
        return refuse("INVALID_VALUE")

    @entry(1)
    def cuStreamCreate(self, flags):
        assert flags == self.CUstream_flags.CU_STREAM_DEFAULT, "only blocking streams are modelled"
        handle = next(self._handles)
        self.streams[handle] = self.stack[-1]
        return real.CUstream(handle)

    @entry()
    def cuStreamDestroy(self, stream):
        """It does not wait for the stream's work."""
        del self.streams[self._stream(stream) or refuse("INVALID_HANDLE")]

    @entry()
    def cuStreamSynchronize(self, stream):
        stream, queue = self._stream(stream), self.queued[self.stack[-1]]
        self._finish(max((at + 1 for at, work in enumerate(queue) if work[0] == stream), default=0))

    @entry()
    def cuMemcpyHtoDAsync(self, destination, source, nbytes, stream):
        self._copy(stream, (destination, source), self._device(destination, nbytes), self._host(source), nbytes)

    @entry()
    def cuMemcpyDtoHAsync(self, destination, source, nbytes, stream):
        self._copy(stream, (destination, source), self._host(destination), self._device(source, nbytes), nbytes)

    @entry()
    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        if abs(destination - source) < nbytes:
            self.faults.append("a copy between overlapping ranges")
        ends = self._device(destination, nbytes), self._device(source, nbytes)
        self._copy(stream, (destination, source), *ends, nbytes)

    @entry()
    def cuMemsetD8Async(self, destination, byte, nbytes, stream):
        work = functools.partial(ctypes.memset, self._device(destination, nbytes), byte, nbytes)
        self.queued[self.stack[-1]].append((self._stream(stream), (destination,), work))

    def _free(self):
        sizes = [block.size for block in self.blocks.values() if block.device == self.stack[-1]]
        return self.capacity - sum(-(-size // GRANULE) * GRANULE for size in sizes)

    def _release(self, blocks, address):
        if address not in blocks:
            refuse("INVALID_VALUE")
        if blocks[address].device != self.stack[-1]:
            refuse("INVALID_CONTEXT")
        stop = address + blocks.pop(address).size
        for queue in self.queued:
            if any(address <= used < stop for _, addresses, _ in queue for used in addresses):
                self.faults.append("memory was freed while a copy still used it")
                queue.clear()

    def _stream(self, stream):
        if int(stream) and self.streams.get(int(stream)) != self.stack[-1]:
            refuse("INVALID_HANDLE")
        return int(stream)

    def _device(self, address, nbytes):
        return self.backing(address, nbytes, self.stack[-1])

    def _host(self, address):
        return address if 0 < address < 1 << 56 else refuse("INVALID_VALUE")

    def _copy(self, stream, addresses, destination, source, nbytes):
        work = functools.partial(ctypes.memmove, destination, source, nbytes)
        self.queued[self.stack[-1]].append((self._stream(stream), addresses, work))

    def _finish(self, count):
        """Blocking streams and the default one keep one order between them."""
        queue = self.queued[self.stack[-1]]
        for _ in range(count):
            queue.pop(0)[2]()
