"""What `max_shape=` and `context=` take, for `plan` and `estimate`."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from snugfit.errors import InputError, suggest
from snugfit.footprint.limits import LONGEST, STATED_CONTEXT, InputBound, format_shape, input_bounds, stated_lengths
from snugfit.formats.program import Program, Tensor

# "input:0=1x128", several of those, or {"input:0": (1, 128)}. A method's name may come first: "prefill:input:0".
MaxShapes = str | Iterable[str] | Mapping[str, str | Sequence[int]] | None

_INPUT = re.compile(r"(?:(.+):)?input:(\d{1,9})", re.ASCII)
_SHAPE = re.compile(r"\d{1,18}(x\d{1,18})*", re.ASCII)
_EXAMPLE = "write it like input:0=1x128, or METHOD:input:0=1x128"


def context_of(program: Program) -> int | None:
    """The tokens that its caches hold; if they are not recognised, what it says of itself."""
    from snugfit.narrowing.context import find_context  # late, since a bare estimate has no use for it

    return find_context(program).tokens or stated_lengths(program).get(STATED_CONTEXT)


def parse_context(context: int | str | None) -> int | str | None:
    text = str(context).strip().lower()
    if context is None or text == LONGEST:
        return None if context is None else LONGEST
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII) or not int(text):
        raise InputError(f"--context takes a number of tokens, such as 512, or max; not {context!r}")
    return int(text)


def parse_max_shapes(given: MaxShapes, program: Program) -> tuple[InputBound, ...]:
    found: dict[tuple[str, int], InputBound] = {}
    for text in _as_text(given):
        for each in _resolved(text, program):
            if found.setdefault((each.method, each.input), each) != each:
                raise InputError(f"--max-shape gives input:{each.input} of {each.method} two bounds; give it one")
    return tuple(found.values())


def _as_text(given: MaxShapes) -> list[str]:
    try:
        if isinstance(given, Mapping):
            return [
                f"{name}={shape if isinstance(shape, str) else format_shape(tuple(map(operator.index, shape)))}"
                for name, shape in given.items()
            ]
        return [given] if isinstance(given, str) else list(map(str, () if given is None else given))
    except TypeError:
        raise InputError(f"{given!r} is no bound for an input; {_EXAMPLE}") from None


def _resolved(text: str, program: Program) -> Iterator[InputBound]:
    """Without a method's name, it is for every method in which that input is dynamic and has as many dims."""
    name, _, sizes = text.rpartition("=")
    named, sizes = _INPUT.fullmatch(name.strip()), sizes.strip().lower()
    if not named or not _SHAPE.fullmatch(sizes):
        raise InputError(f"--max-shape {text!r} is no bound for an input; {_EXAMPLE}")
    method, number, shape = named[1], int(named[2]), tuple(map(int, sizes.split("x")))
    if 0 in shape:
        raise InputError(f"--max-shape {text}: each size must be at least 1")
    names = [each.name for each in program.methods]
    if method is not None and method not in names:
        raise InputError(f"--max-shape {text}: there is no method {method!r}{suggest(method, names)}")
    dynamic = [bound for bound in input_bounds(program) if bound.input == number and method in (None, bound.method)]
    if not dynamic:
        raise InputError(f"--max-shape {text}: {_why_not_dynamic(program, method, number)}")
    if not (bounds := [bound for bound in dynamic if len(bound.shape) == len(shape)]):
        raise InputError(
            f"--max-shape {text}: input:{number} of {dynamic[0].method} is {format_shape(dynamic[0].shape)} at most; "
            "give a size for each of its dims"
        )
    for bound in bounds:
        if any(map(operator.gt, shape, bound.shape)):
            one_method = ", name one method as METHOD:input:N," if len(bounds) > 1 else ""
            raise InputError(
                f"--max-shape {text}: input:{number} of {bound.method} is {format_shape(bound.shape)} at most, and "
                f"a bound cannot be raised; stay within that{one_method} or export again"
            )
        yield InputBound(bound.method, number, shape)


def _why_not_dynamic(program: Program, name: str | None, number: int) -> str:
    methods = (method for method in program.methods if name in (None, method.name))
    inputs = [method.values[index] for method in methods for index in method.inputs[number : number + 1]]
    why = f"input:{number} is not a tensor" if inputs else f"there is no input:{number}"
    if any(isinstance(value, Tensor) for value in inputs):
        why = f"input:{number} has a static shape"
    others = [f"{b.method}:input:{b.input}={format_shape(b.shape)}" for b in input_bounds(program)]
    if not others:
        return f"{why}, and no input is dynamic; export again at the size that you want"
    return f"{why}; the bounds that can be lowered are {', '.join(others[:8])}"
