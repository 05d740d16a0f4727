"""Look into a written program, and change it."""

from dataclasses import replace

from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program


def method_of(program, name=None):
    """`program` is a file's bytes or the result of `plan`."""
    methods = read_program(program if isinstance(program, bytes) else program.to_bytes()).methods
    return next(method for method in methods if name in (None, method.name))


def calls_of(program, name=None):
    """(operator without its namespace and overload, argument values) for each kernel call."""
    method = method_of(program, name)
    return [
        (method.operators[call.operator].name.partition("::")[2], [method.values[arg] for arg in call.args])
        for call in method.chains[0].instructions
        if isinstance(call, p.KernelCall)
    ]


def operators_of(program, name=None):
    return [operator for operator, _ in calls_of(program, name)]


def tensors_of(program, name=None):
    return [value for value in method_of(program, name).values if isinstance(value, p.Tensor)]


def overlap(a, b):
    if not (a.allocation and b.allocation) or a.allocation.mem_id != b.allocation.mem_id:
        return False
    starts = a.allocation.offset, b.allocation.offset
    return max(starts) < min(starts[0] + a.nbytes, starts[1] + b.nbytes)


def with_method(program, **changes):
    """The file with these fields of its first method replaced."""
    parsed = read_program(program)
    return encode_program(replace(parsed, methods=(replace(parsed.methods[0], **changes), *parsed.methods[1:]))).read()


def with_value(program, index, **changes):
    values = list(method_of(program).values)
    values[index] = replace(values[index], **changes)
    return with_method(program, values=tuple(values))


def with_instructions(program, instructions):
    return with_method(program, chains=(replace(method_of(program).chains[0], instructions=tuple(instructions)),))
