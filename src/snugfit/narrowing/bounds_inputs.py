"""From the bounds that were asked for to those of all of a method's inputs, or the reason why there are none."""

from __future__ import annotations

from bisect import bisect_left

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions
from snugfit.shapes import DynamicInputs, dynamic_inputs
from snugfit.shapes.result import Condition
from snugfit.symbolic import Size, Symbol, evaluate, lower, substitute, symbols, upper

Bound = tuple[int, ...]


def input_bounds(program: p.Program, method: p.Method, asked: dict[int, Bound]) -> dict[int, Bound]:
    """By position, only those that change."""
    recorded = {position: _recorded(method, position, bound) for position, bound in asked.items()}
    if recorded == asked:
        return {}
    inputs = dynamic_inputs(program, method)
    before = {symbol: symbol.high for sizes in inputs.sizes.values() for symbol in symbols(*sizes)}
    lowered = _lowered_symbols(inputs, asked, recorded)
    lowered |= _followers(inputs, asked, before, lowered)
    after = before | lowered
    bounds = {}
    for position, sizes in inputs.sizes.items():
        old = _tensor(method, position).sizes
        new = tuple(
            min(bound, evaluate(size, after)) if symbols(size) & lowered.keys() else bound
            for size, bound in zip(sizes, old, strict=True)
        )
        if asked.get(position, new) != new or (new != old and min(new) < 1):
            raise InputError(_mismatch(method, inputs, position, asked.get(position, old), new))
        if new != old:
            bounds[position] = new
    for condition in inputs.conditions:
        if _fails(condition, after) and not _fails(condition, before):
            raise InputError(_failure(method, asked, condition))
    return bounds


def _text(bound: Bound) -> str:
    return "x".join(map(str, bound))


def _tensor(method: p.Method, position: int) -> p.Tensor:
    if not 0 <= position < len(method.inputs):
        raise InputError(f"{method.name} has no input:{position}")
    if not isinstance(tensor := method.values[method.inputs[position]], p.Tensor):
        raise InputError(f"input:{position} of {method.name} is not a tensor")
    return tensor


def _recorded(method: p.Method, position: int, bound: Bound) -> Bound:
    tensor, what = _tensor(method, position), f"input:{position} of {method.name}"
    if tensor.is_static:
        raise InputError(f"{what} has a static shape; export again at the size that you want")
    if len(bound) != len(tensor.sizes):
        raise InputError(f"{what} is {_text(tensor.sizes)} at most; give a size for each of its dims")
    if any(new > old for new, old in zip(bound, tensor.sizes, strict=True)):
        raise InputError(f"{what} is {_text(tensor.sizes)} at most, and a bound cannot be raised")
    if min(bound, default=1) < 1:
        raise InputError(f"{what} cannot be {_text(bound)}: each size must be at least 1")
    return tensor.sizes


def _lowered_symbols(inputs: DynamicInputs, asked: dict[int, Bound], recorded: dict[int, Bound]) -> dict[Symbol, int]:
    """Each at the first value that gives a size which was asked for. A size grows with its symbol."""
    lowered: dict[Symbol, int] = {}
    wishes = [
        (size, new)
        for position, bound in asked.items()
        for size, new, old in zip(inputs.sizes[position], bound, recorded[position], strict=True)
        if new < old
    ]
    for size, wanted in sorted(wishes, key=lambda wish: len(symbols(wish[0]))):
        if len(free := symbols(size) - lowered.keys()) == 1:
            [symbol] = free
            lowered[symbol] = _first_to_reach(substitute(size, lowered), symbol, wanted)
    return lowered


def _followers(
    inputs: DynamicInputs, asked: dict[int, Bound], before: dict[Symbol, int], lowered: dict[Symbol, int]
) -> dict[Symbol, int]:
    """Other inputs' sizes that an equation ties to a lowered one, as when a view takes its length from the mask."""
    settled = symbols(*(size for position in asked for size in inputs.sizes[position]))
    found: dict[Symbol, int] = {}
    for condition in inputs.conditions:
        sizes = before | lowered | found
        free = (symbols(condition.left - condition.right) & before.keys()) - settled - found.keys()
        if condition.is_equality and len(free) == 1 and _fails(condition, sizes) and not _fails(condition, before):
            [symbol] = free
            fits = (n for n in range(symbol.high - 1, 0, -1) if not _fails(condition, sizes | {symbol: n}))
            if value := next(fits, None):
                found[symbol] = value
    return found


def _first_to_reach(size: Size, symbol: Symbol, wanted: int) -> int:
    choices = range(symbol.low, symbol.high)
    return symbol.low + bisect_left(choices, wanted, key=lambda value: evaluate(size, {symbol: value}))


def _mismatch(method: p.Method, inputs: DynamicInputs, position: int, wanted: Bound, found: Bound) -> str:
    dim = next(dim for dim, size in enumerate(found) if size != wanted[dim])
    what, size = f"dim {dim} of input:{position} of {method.name}", inputs.sizes[position][dim]
    if isinstance(size, int):
        dims = ", ".join(map(str, inputs.dynamic_dims(position)))
        others = f"its dynamic dims are: {dims}" if dims else "none of its dims is"
        return f"{what} is not dynamic, since the program only works on {size} there; {others}"
    tied = " and ".join(f"dim {axis} of input:{at}" for at, axis in inputs.sharing(position, dim))
    return f"{what} goes with {tied}, which makes it {found[dim]}, not {wanted[dim]}; give them sizes that agree"


def _fails(condition: Condition, sizes: dict[Symbol, int]) -> bool:
    try:
        excess = substitute(condition.left - condition.right, sizes)
    except ZeroDivisionError:
        return True
    return lower(excess) > 0 or (condition.is_equality and upper(excess) < 0)


def _failure(method: p.Method, asked: dict[int, Bound], condition: Condition) -> str:
    call = flat_instructions(method)[condition.instruction]
    name = method.operators[call.operator] if isinstance(call, p.KernelCall) else "a delegate"
    shapes = " and ".join(f"input:{position}={_text(bound)}" for position, bound in asked.items())
    verb = "do not match" if condition.is_equality else "are too small"
    return (
        f"{method.name} does not run with {shapes}: the sizes that reach instruction {condition.instruction} ({name}) "
        f"{verb}; choose a size at which it runs"
    )
