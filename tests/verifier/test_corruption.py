"""Whatever is done to a good plan, the proof fails if the outputs change. Set SNUGFIT_SEEDS to try more."""

import random
from dataclasses import replace

import pytest

import snugfit
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from tests.support.programs import method_of, with_instructions, with_method, with_value
from tests.support.random_programs import random_program, seeds
from tests.support.stock import bits, run_stock


def indices(method, wanted):
    return [index for index, value in enumerate(method.values) if wanted(value)]


def planned(method):
    return indices(method, lambda value: isinstance(value, p.Tensor) and value.allocation)


def shift_offset(program, method, draw):
    index = draw.choice(planned(method))
    tensor, other = method.values[index], method.values[draw.choice(planned(method))]
    step = draw.choice((16, -16, tensor.dtype.itemsize, -tensor.dtype.itemsize))
    offset = draw.choice((max(tensor.allocation.offset + step, 0), other.allocation.offset))
    return with_value(program, index, allocation=replace(tensor.allocation, offset=offset))


def move_everything_at_an_offset(program, method, draw):
    """Views stay with their base, as they would in a plan that is wrong only about lifetimes."""
    source, destination = (method.values[draw.choice(planned(method))].allocation for _ in range(2))
    values = (
        replace(v, allocation=destination) if getattr(v, "allocation", None) == source else v for v in method.values
    )
    return with_method(program, values=tuple(values))


def shrink_arena(program, method, draw):
    size = max(method.arena_sizes[1] - draw.choice((16, 32, 64)), 0)
    values = list(method.values)
    for index in planned(method) if draw.random() < 0.8 else ():
        tensor = values[index]
        offset = min(tensor.allocation.offset, max(size - tensor.nbytes, 0) // 16 * 16)
        values[index] = replace(tensor, allocation=p.Allocation(1, offset))
    return with_method(program, values=tuple(values), arena_sizes=(0, size))


def swap_instructions(program, method, draw):
    steps = list(method.chains[0].instructions)
    at = draw.choice(range(1, len(steps)))
    other = max(at - draw.choice((1, 1, 2)), 0)
    steps[at], steps[other] = steps[other], steps[at]
    return with_instructions(program, steps)


def drop_instruction(program, method, draw):
    steps = list(method.chains[0].instructions)
    del steps[at := draw.choice(range(len(steps)))]
    jumps = (
        replace(s, destination=s.destination - (s.destination > at)) if type(s) is p.JumpFalse else s for s in steps
    )
    return with_instructions(program, jumps)


def redirect_jump(program, method, draw):
    steps = list(method.chains[0].instructions)
    at = draw.choice([at for at, step in enumerate(steps) if isinstance(step, p.JumpFalse)])
    steps[at] = replace(steps[at], destination=min(max(steps[at].destination + draw.choice((-1, 1)), 0), len(steps)))
    return with_instructions(program, steps)


def share_values(program, method, draw):
    """Every use of one value goes to another that looks alike."""

    def look(value):
        return (value.dtype, value.sizes, value.dynamism) if isinstance(value, p.Tensor) else type(value)

    gone = draw.choice(range(len(method.values)))
    kept = draw.choice([i for i in indices(method, lambda v: look(v) == look(method.values[gone])) if i != gone])

    def renamed(item):
        for field in ("args", "items"):
            if hasattr(item, field):
                return replace(item, **{field: tuple(kept if i == gone else i for i in getattr(item, field))})
        if isinstance(item, p.Move):
            return p.Move(*(kept if i == gone else i for i in (item.source, item.destination)))
        return replace(item, condition=kept) if getattr(item, "condition", None) == gone else item

    program = with_method(program, values=tuple(map(renamed, method.values)))
    return with_instructions(program, map(renamed, method.chains[0].instructions))


def repeat_instruction(program, method, draw):
    steps = list(method.chains[0].instructions)
    again, at = draw.choice([s for s in steps if type(s) is not p.JumpFalse]), draw.randint(0, len(steps))
    steps = [
        replace(s, destination=s.destination + (s.destination > at)) if type(s) is p.JumpFalse else s for s in steps
    ]
    return with_instructions(program, [*steps[:at], again, *steps[at:]])


def change_literal(program, method, draw):
    index = draw.choice(indices(method, lambda value: isinstance(value, p.Int | p.Bool | p.Double)))
    value = method.values[index].value
    return with_value(program, index, value={int: (value or 2) - 1, bool: not value, float: -value}[type(value)])


def change_stored_byte(program, method, draw):
    tensor = method.values[draw.choice(indices(method, lambda value: getattr(value, "data_index", 0)))]
    parsed = read_program(program)
    span = parsed.initial_state(tensor) if tensor.allocation else parsed.constant(tensor)
    changed = bytearray(program)
    changed[span.start + draw.choice(range(span.size))] ^= 1
    return bytes(changed)


CORRUPTIONS = (
    shift_offset,
    move_everything_at_an_offset,
    shrink_arena,
    swap_instructions,
    drop_instruction,
    repeat_instruction,
    redirect_jump,
    share_values,
    change_literal,
    change_stored_byte,
)


@pytest.mark.parametrize("seed", seeds(40))
def test_what_is_proved_equal_gives_the_same_bits(seed):
    """Only accepted files are run, since a rejected one may well hang or crash the runtime."""
    original, calls = random_program(seed, calls=6)
    good = snugfit.plan(original, max_file_growth="1000%").to_bytes()
    expected, method, draw, rejected = bits(run_stock(original, calls)), method_of(good), random.Random(seed), 0
    for corrupt in CORRUPTIONS * 2:
        try:
            program = corrupt(good, method, draw)
        except IndexError:
            continue  # it has nothing of that kind
        proof = snugfit.verify(program, against=original)
        if proof.ok:
            assert bits(run_stock(program, calls)) == expected, corrupt.__name__
        else:
            assert proof.errors
            rejected += 1
    assert rejected
