"""Hold inferred sizes against those that the stock runtime gives."""

import torch

from snugfit.formats.reader import read_program
from snugfit.shapes import infer_shapes, input_symbol
from snugfit.symbolic import as_symbol, lower, substitute, upper
from tests.support.stock import run_stock


def inferred(program):
    parsed = read_program(program)
    return infer_shapes(parsed, parsed.methods[0])


def run_or_none(program, *inputs):
    try:
        return run_stock(program, [inputs])[0]
    except RuntimeError:
        return None


def wrong_sizes(program, inputs):
    """Of its inputs and outputs. None if the runtime refuses the call."""
    if (outputs := run_or_none(program, *inputs)) is None:
        return None
    parsed = read_program(program)
    method = parsed.methods[0]
    shapes, faults = infer_shapes(parsed, method), []
    given = {
        input_symbol(position, dim, bound): tensor.shape[dim]
        for position, (index, tensor) in enumerate(zip(method.inputs, inputs, strict=True))
        for dim, bound in enumerate(method.values[index].sizes)
    }
    for index, real in zip((*method.inputs, *method.outputs), (*inputs, *outputs), strict=True):
        is_tensor = isinstance(real, torch.Tensor)
        sizes = shapes.tensors.get(index) if is_tensor else [shapes.scalars.get(index)]
        if sizes is None or None in sizes or index in shapes.unruled:
            faults.append(f"value {index} is unknown")
            continue
        for size, found in zip(sizes, real.shape if is_tensor else [real], strict=True):
            limit = substitute(shapes.limits.get(as_symbol(size), size), given)
            if not lower(substitute(size, given)) <= found <= min(upper(size), upper(limit)):
                faults.append(f"value {index} has {found} for {size} in {sizes}, at {[list(x.shape) for x in inputs]}")
    return faults


def smaller(tensors, rng, count):
    """The tensors, and leading parts of them: cut wherever they have some size, or in one place."""
    places = [(at, dim) for at, tensor in enumerate(tensors) for dim, size in enumerate(tensor.shape) if size > 1]
    yield tuple(tensors)
    for turn in range(count if places else 0):
        at, dim = rng.choice(places)
        size, parts = tensors[at].shape[dim], list(tensors)
        alike = [(a, d) for a, d in places if tensors[a].shape[d] == size]
        rows = (0, 1, size - 1, rng.randrange(size))[turn % 4]
        for a, d in alike if rng.random() < 0.7 else [(at, dim)]:
            parts[a] = parts[a].narrow(d, 0, rows)
        yield tuple(part.clone(memory_format=torch.contiguous_format) for part in parts)
