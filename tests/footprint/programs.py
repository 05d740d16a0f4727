"""Small programs written by hand, and a way to call the command line."""

import struct
import subprocess
import sys
from dataclasses import replace

from snugfit.device import CPU, Device
from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.writer import encode_program

GPU = Device("cuda")
HOSTILE = "</script><img src=x onerror=alert(1)><!-- */ \"'\\ ??/ \x1b[2J\n#error [red]{0} \u202e\udcff"


def tensor(nbytes, offset=None, *, mem_id=1, name=None, device=CPU, external=False, **fields):
    place = None if offset is None else p.Allocation(mem_id, offset)
    info = p.TensorInfo(name=name, external=external, device=device)
    return p.Tensor(BY_NAME["uint8"], (nbytes,), (0,), place, info=None if info == p.TensorInfo() else info, **fields)


def method(values, calls, *, name="forward", inputs=(0,), outputs=None, arenas=None, **fields):
    """A call is an instruction, or (operator, *values) with the result last. By default arenas just fit."""
    operators = list(dict.fromkeys(call[0] for call in calls if isinstance(call, tuple)))
    instructions = tuple(
        p.KernelCall(operators.index(call[0]), (*call[1:], call[-1])) if isinstance(call, tuple) else call
        for call in calls
    )
    planned = [value for value in values if isinstance(value, p.Tensor) and value.allocation]
    ends = [(value.allocation.mem_id, value.allocation.offset + value.nbytes) for value in planned]
    count = max((mem_id for mem_id, _ in ends), default=0)
    arenas = arenas or [max((end for at, end in ends if at == mem_id), default=0) for mem_id in range(1, count + 1)]
    return p.Method(
        name,
        tuple(values),
        tuple(inputs),
        (len(values) - 1,) if outputs is None else tuple(outputs),
        (p.Chain(instructions),),
        tuple(p.Operator(*operator.partition(".")[::2]) for operator in operators),
        arena_sizes=(0, *arenas),
        **fields,
    )


def chain(*sizes, name="forward", start=0):
    """Each tensor is made from the one before, and has bytes of its own."""
    values = [tensor(size, start + sum(sizes[:at])) for at, size in enumerate(sizes)]
    return method(values, [("aten::relu.out", at, at + 1) for at in range(len(sizes) - 1)], name=name)


def stateful(name="forward", state_name=None):
    """Bytes 64 to 128 are read before anything writes them."""
    values = [tensor(64, 0), tensor(64, 64, name=state_name), tensor(64, 128)]
    return method(values, [("aten::mul.out", 0, 1, 2)], name=name)


def delegated(backend, *payloads, specs=(), device=CPU, **fields):
    """A program that calls one delegate for each payload."""
    values = [tensor(64, 64 * at, device=device) for at in range(len(payloads) + 1)]
    only = method(
        values,
        [p.DelegateCall(at, (at, at + 1)) for at in range(len(payloads))],
        delegates=tuple(p.Delegate(backend, at, True, specs) for at in range(len(payloads))),
        arena_devices=None if device.is_cpu else ((1, device),),
    )
    return p.Program((only,), tuple(map(Span.of, payloads)), **fields)


def not_understood():
    """Its branch moves a list, which cannot be followed."""
    values = [tensor(64, 0), p.TensorList((0,)), p.TensorList((0,)), tensor(64, 64)]
    return method(values, [p.Move(1, 2), ("aten::relu.out", 0, 3)])


def hostile():
    """Every name that a file can hold is `HOSTILE`."""
    first = replace(stateful(HOSTILE, HOSTILE), delegates=(p.Delegate(HOSTILE, 0),))
    calls = (*first.chains[0].instructions, p.DelegateCall(0, (0, 2)))
    frames = ((p.Frame(HOSTILE, 1, HOSTILE, HOSTILE),),) * 2
    first = replace(first, operators=(p.Operator(HOSTILE),), chains=(p.Chain(calls, stacktrace=frames),))
    return p.Program((first, chain(16, 16, name=HOSTILE + "!")), (Span.of(b"data"),))


def vela_stream(**blocks):
    named = {"vela_bin_stream": b"", **blocks, "vela_end_stream": b""}
    return b"".join(
        struct.pack("<16sI12x", name.encode(), len(data)) + data + bytes(-len(data) % 16)
        for name, data in named.items()
    )


def pte(*methods):
    """The bytes of a program, or of these methods."""
    if isinstance(methods[0], p.Program):
        return encode_program(methods[0]).read()
    return encode_program(p.Program(methods, (Span.of(b""),), p.Subsegments(0, (0,)))).read()


def write(path, *methods):
    path.write_bytes(pte(*methods))
    return path


def snugfit(*arguments):
    command = [sys.executable, "-m", "snugfit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
