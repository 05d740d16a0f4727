"""Beyond a limit, a program is refused before the work is done; absurd sizes within the limits cost nothing."""

import struct

import pytest

from snugfit.errors import InputError
from snugfit.formats import limits
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from tests.support.builder import Builder, floats
from tests.support.programs import method_of, with_instructions, with_method, with_value

CAPS = "resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)); resource.setrlimit(resource.RLIMIT_CPU, (20, 20))"
METHODS, VALUES, CHAINS, INSTRUCTIONS = 1, 2, 5, 2  # slots in their tables


def negation(shape=(4,)):
    b = Builder()
    return b.build(b.op("neg.out", b.input(shape)))


def claiming(count, *slots):
    """A program in which the vector that `slots` lead to claims `count` entries, in a file that is long enough."""
    file = bytearray(negation())

    def follow(at):
        return at + struct.unpack_from("<I", file, at)[0]

    vector = -4  # so that its first entry is the file's root
    for slot in slots:
        table = follow(vector + 4)
        vtable = table - struct.unpack_from("<i", file, table)[0]
        vector = follow(table + struct.unpack_from("<H", file, vtable + 4 + 2 * slot)[0])
    struct.pack_into("<I", file, vector, count)
    return bytes(file) + bytes(4 * count)


def long_list_named_often():
    file = with_method(negation(), values=(*method_of(negation()).values, p.TensorList((0,) * 10_000)))
    return with_instructions(file, [p.KernelCall(0, (2,) * (limits.MAX_OPERANDS // 10_000))])


def nested_branches(depth):
    b = Builder()
    x, condition = b.input([4]), b.input([], "bool")
    b.instructions += (p.JumpFalse(int(condition), depth + 1) for _ in range(depth))
    return b.build(b.op("neg.out", x))


BEYOND = {
    "methods": lambda: claiming(limits.MAX_METHODS + 1, METHODS),
    "values": lambda: claiming(limits.MAX_VALUES + 1, METHODS, VALUES),
    "instructions": lambda: claiming(limits.MAX_INSTRUCTIONS + 1, METHODS, CHAINS, INSTRUCTIONS),
    "operands": long_list_named_often,
    "dimensions": lambda: negation([1] * (limits.MAX_RANK + 1)),
    "arenas": lambda: with_method(negation(), arena_sizes=(0, *[32] * (limits.MAX_ARENAS + 1))),
    "bytes in one arena": lambda: with_method(negation(), arena_sizes=(0, 2**63 - 1)),
    "tensor 0 reaches": lambda: with_value(negation(), 0, sizes=(2**31 - 1,) * 8, dim_order=tuple(range(8))),
    "tensor 1 reaches": lambda: with_value(negation(), 1, allocation=p.Allocation(1, 2**64 - 16)),
}


@pytest.mark.parametrize("what", BEYOND)
def test_beyond_a_limit(what, tmp_path, process):
    (path := tmp_path / "model.pte").write_bytes(BEYOND[what]())
    done = process("plan", path, setup=CAPS)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert what in done.stderr.removeprefix(f"snugfit: {path}")
    assert "limit" in done.stderr.removeprefix(f"snugfit: {path}")


def huge_constants():
    """Tebibytes that could be folded, from a few bytes of file."""
    b, shape = Builder(), [2**20, 2**20]
    filled = b.op("full.out", shape, 1.0, out=shape)
    spread = b.op("expand_copy.out", b.constant(floats(1, 1)), shape, False, out=shape)
    return b.build(b.op("mul.out", b.op("mul.out", b.input(shape), filled), spread))


WITHIN = {
    "rank": lambda: negation([1] * limits.MAX_RANK),
    "bytes": lambda: negation([2**22, 2**23]),
    "constants": huge_constants,
    "nesting": lambda: nested_branches(1100),
}


@pytest.mark.parametrize("what", WITHIN)
def test_within_the_limits(what, tmp_path, process):
    (path := tmp_path / "model.pte").write_bytes(WITHIN[what]())
    done = process("plan", path, "--smallest", setup=CAPS)
    assert done.returncode == 0, done.stderr


def test_shared_references_cannot_unfold_a_small_file():
    file = bytearray(with_method(negation(), values=(p.IntList(()),) * 999 + (p.BoolList((True,) * 50_000),)))
    vector = file.index(struct.pack("<I", 1000))
    references = range(vector + 4, vector + 4004, 4)
    last = references[-1] + struct.unpack_from("<I", file, references[-1])[0]
    for at in references:
        struct.pack_into("<I", file, at, last - at)
    with pytest.raises(InputError, match="far more entries than its size allows"):
        read_program(file)


def test_segments_cannot_share_bytes():
    b = Builder()
    file = b.build(b.op("mul.out", b.state([5], initial=floats(5)), b.constant(floats(5))))
    with pytest.raises(InputError, match="overlap"):
        read_program(file.replace(struct.pack("<QQ", 128, 32), struct.pack("<QQ", 16, 32)))
