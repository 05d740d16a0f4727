"""Edit one argument, literal, tensor description or operator of a program, and judge the result in a child process."""

import contextlib
import os
import signal
import warnings
from dataclasses import replace

import torch
from executorch.extension.pybindings import portable_lib

import snugfit
from snugfit.dtypes import DTYPES
from snugfit.formats import program as p
from snugfit.ops.table import SIGNATURES
from tests.support.programs import method_of, with_method

_PATIENCE_SECONDS = 20


def _some_call(method, draw):
    """Each operator is as likely as any other, however many pieces it has."""
    calls = [(at, step) for at, step in enumerate(method.chains[0].instructions) if isinstance(step, p.KernelCall)]
    operator = draw.choice(sorted({call.operator for _, call in calls}))
    return draw.choice([(at, call) for at, call in calls if call.operator == operator])


def _with_call(method, at, call, *new_values):
    steps = list(method.chains[0].instructions)
    steps[at] = call
    return {"chains": (replace(method.chains[0], instructions=tuple(steps)),), "values": (*method.values, *new_values)}


def _with_new_argument(method, at, call, old, *new_values):
    """The last of the new values stands for `old`, in this call only."""
    index = len(method.values) + len(new_values) - 1
    return _with_call(method, at, replace(call, args=tuple(index if a == old else a for a in call.args)), *new_values)


def swap_arguments(method, draw):
    at, call = _some_call(method, draw)
    args, (a, b) = list(call.args), draw.sample(range(len(call.args)), 2)
    args[a], args[b] = args[b], args[a]
    return _with_call(method, at, replace(call, args=tuple(args)))


def replace_argument(method, draw):
    at, call = _some_call(method, draw)
    args, position = list(call.args), draw.randrange(len(call.args))
    nearby = [
        arg for step in method.chains[0].instructions[max(at - 3, 0) : at + 3] for arg in getattr(step, "args", ())
    ]
    args[position] = draw.choice(draw.choice((nearby, range(len(method.values)), [len(method.values)])))
    return _with_call(method, at, replace(call, args=tuple(args)), p.Null())


def drop_or_add_argument(method, draw):
    at, call = _some_call(method, draw)
    args, position = list(call.args), draw.randrange(len(call.args))
    args[position : position + 1] = draw.choice(([], [args[position]] * 2, [args[position], len(method.values)]))
    return _with_call(method, at, replace(call, args=tuple(args)), p.Null())


def _other_literal(value, draw):
    number = value.value if isinstance(value, p.Int | p.Bool | p.Double) and abs(value.value) < 2**31 else 0
    retyped = [p.Int(int(number)), p.Bool(bool(number)), p.Double(float(number)), p.Null(), p.String("")]
    changed = [p.Int(int(number) + step) for step in (-4, -3, -2, -1, 1, 2, 100)]
    return draw.choice(draw.choice((retyped, changed, [p.Int(0), p.Int(-1), p.Bool(not number), p.DoubleList(())])))


def change_argument(method, draw):
    """A literal's value or type, or a list's length, type or one member."""
    at, call = _some_call(method, draw)
    old = draw.choice([arg for arg in call.args if not isinstance(method.values[arg], p.Tensor)])
    value, fresh = method.values[old], len(method.values)
    if not isinstance(value, p.IndexList):
        wrapped = draw.random() < 0.1 and isinstance(value, p.Int)
        return _with_new_argument(method, at, call, old, p.IntList((old,)) if wrapped else _other_literal(value, draw))
    items, position = list(value.items), draw.randrange(len(value.items))
    member = method.values[items[position]]
    others = [replace(value, items=tuple(kept)) for kept in (items[1:], items[:-1], items[:1], [], items + items[-1:])]
    if isinstance(value, p.IntList):
        numbers = [getattr(method.values[item], "value", 0) for item in items]
        others += [p.DoubleList(tuple(map(float, numbers))), p.BoolList(tuple(map(bool, numbers))), member]
        others += [p.IntList((*items[:position], fresh, *items[position + 1 :]))] * 8
    else:
        others += [p.OptionalTensorList(value.items), p.TensorList(tuple(item for item in items if item >= 0))]
    return _with_new_argument(method, at, call, old, _other_literal(member, draw), draw.choice(others))


def _redescribed(tensor, draw):
    sizes, kind = list(tensor.sizes), draw.randrange(5)
    if kind == 0:
        fitting = [dtype for dtype in DTYPES if dtype.itemsize == tensor.dtype.itemsize]
        return replace(tensor, dtype=draw.choice(draw.choice((fitting, DTYPES))))
    if kind == 1:
        channels_last = (0, 2, 3, 1) if len(sizes) == 4 else tensor.dim_order[::-1]
        orders = (channels_last, sorted(tensor.dim_order), draw.sample(range(len(sizes)), len(sizes)))
        return replace(tensor, dim_order=tuple(draw.choice(orders)))
    if kind == 2:
        at = draw.choice(range(len(sizes)))
        sizes[at] = draw.choice((0, 1, max(sizes[at] - 1, 0), sizes[at] + 1))
        return replace(tensor, sizes=tuple(sizes))
    ranks = ([1, *sizes], [*sizes, 1], [size for size in sizes if size != 1], sizes[1:], draw.sample(sizes, len(sizes)))
    sizes = draw.choice(ranks)
    return replace(tensor, sizes=tuple(sizes), dim_order=tuple(range(len(sizes))))


def describe_otherwise(method, draw):
    """For one call, or for all that use the tensor."""
    at, call = _some_call(method, draw)
    named = [index for arg in call.args for index in getattr(method.values[arg], "items", (arg,))]
    old = draw.choice([index for index in named if isinstance(method.values[index], p.Tensor)])
    tensor = _redescribed(method.values[old], draw)
    if old in call.args and draw.random() < 0.5:
        return _with_new_argument(method, at, call, old, tensor)
    return {"values": (*method.values[:old], tensor, *method.values[old + 1 :])}


def change_operator(method, draw):
    at, call = _some_call(method, draw)
    fitting = [name for name, signature in SIGNATURES.items() if len(signature.roles) == len(call.args)]
    copies = [name for name in fitting if "copy" in name or "clone" in name or "cat" in name or "stack" in name]
    name, _, overload = draw.choice(draw.choice((fitting, copies))).partition(".")
    operators = (*method.operators, p.Operator(name, overload))
    return _with_call(method, at, replace(call, operator=len(method.operators))) | {"operators": operators}


EDITS = (
    swap_arguments,
    replace_argument,
    drop_or_add_argument,
    change_argument,
    change_argument,
    describe_otherwise,
    describe_otherwise,
    change_operator,
)


def with_unused_twin(program, draw):
    """One call once more, with results that nothing reads, and the method with that call alone to edit."""
    method = method_of(program)
    at, call = _some_call(method, draw)
    result, end = method.values[call.args[-1]], method.arena_sizes[1]
    if call.args[-1] != call.args[-2] or not isinstance(result, p.Tensor):
        raise IndexError
    end += -end % 16
    result = replace(result, allocation=p.Allocation(1, end), info=None, data_index=0)
    twin = replace(call, args=(*call.args[:-2], len(method.values), len(method.values)))
    sizes = (0, end + 4 * result.nbytes + 64, *method.arena_sizes[2:])
    alone = replace(method, values=(*method.values, result), chains=(p.Chain((twin,)),))

    def put_back(changes):
        edited = changes.get("chains", alone.chains)[0].instructions
        steps = [
            replace(step, destination=step.destination + (step.destination > at)) if type(step) is p.JumpFalse else step
            for step in method.chains[0].instructions
        ]
        return changes | {"chains": (p.Chain((*steps[:at], *edited, *steps[at:])),), "arena_sizes": sizes}

    return alone, put_back


def edited_programs(program, draw, rounds):
    """(what was done, the file). One edit in three is to a call that no output needs."""
    method = method_of(program)
    for edit in EDITS * rounds:
        with contextlib.suppress(IndexError, ValueError):  # it has nothing of that kind
            if draw.random() < 1 / 3:
                alone, put_back = with_unused_twin(program, draw)
                yield f"{edit.__name__}, unused", with_method(program, **put_back(edit(alone, draw)))
            elif (changed := with_method(program, **edit(method, draw))) != program:
                yield edit.__name__, changed


def is_proved(program, original):
    try:
        return snugfit.verify(program, against=original).ok
    except (snugfit.InputError, snugfit.UnsupportedError):
        return False


@contextlib.contextmanager
def one_thread():
    """A forked child would wait for ever on the threads of its parent's pool."""
    count = portable_lib._threadpool_get_thread_count()
    portable_lib._unsafe_reset_threadpool(1)
    try:
        yield
    finally:
        portable_lib._unsafe_reset_threadpool(count)


def holds_in_child(check):
    """False too if the runtime raises, aborts or hangs. Call it under `one_thread`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads, which the child does not use
        child = os.fork()
    if not child:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_PATIENCE_SECONDS)
            torch.set_num_threads(1)
            status = 0 if check() else 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def failures(edited, agrees):
    """Forking is slow, so all are tried in one child first."""
    if not edited or holds_in_child(lambda: all(agrees(program) for _, program in edited)):
        return []
    half = len(edited) // 2
    return failures(edited[:half], agrees) + failures(edited[half:], agrees) if half else edited
