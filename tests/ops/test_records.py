"""A record names its arguments as torch does, and keeps from its rules every call that they could not take."""

import math
from collections import Counter

import executorch.kernels.quantized  # noqa: F401
import numpy as np
import pytest
from executorch.backends.cortex_m import passes  # noqa: F401
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

from snugfit.dtypes import BY_NAME
from snugfit.formats.program import Tensor
from snugfit.ops import facts, folds
from snugfit.ops.arguments import Arguments
from snugfit.ops.copies import as_copy
from snugfit.ops.cuts import cut_along
from snugfit.ops.cuts_cortex_m import cortex_m_rules
from snugfit.ops.records import FAMILIES, OPERATORS, full_names
from tests.ops.malformed import sample, spoiled_calls
from tests.ops.samples import SAMPLES, overload

WITH_SCHEMAS = [name for name, r in OPERATORS.items() if not r.opaque and not name.startswith("executorch_prim::")]
WITH_RULES = [name for name, r in OPERATORS.items() if r.copy or r.fold or r.cut or r.path or r.rounds or r.temp_bytes]
SCHEMA_TYPES = {
    "Tensor": "tensor 2d 3d 4d shape modified overwritten scratch",
    "List[Tensor]": "tensors",
    "List[Optional[Tensor]]": "indices",
    "bool": "bool",
    "int": "int positive dim result_dim",
    "number": "number",
    "float": "number",
    "str": "str",
    "List[int]": "ints positives dims",
    "List[bool]": "bools",
    "List[float]": "numbers",
}


def floats(*sizes):
    return Tensor(BY_NAME["float32"], sizes, tuple(range(len(sizes))))


def test_no_operator_has_two_records():
    names = Counter(name for family in FAMILIES for names in family.RECORDS for name in full_names(names))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("name", WITH_SCHEMAS)
def test_names_and_kinds_are_those_of_the_schema(name):
    schema, arguments = overload(name)._schema.arguments, OPERATORS[name].arguments
    # A scalar or an alias that is returned is not among a schema's arguments.
    declared = list(arguments.kinds.items())[: None if arguments.roles[-1] == facts.UNUSED else -1]
    assert [name for name, _ in declared] == ["input" if each.name == "self" else each.name for each in schema]
    for (_, kind), each in zip(declared, schema, strict=True):
        is_optional = each.type.kind() == "OptionalType"
        assert kind.endswith("?") == is_optional
        plain = each.type.getElementType() if is_optional else each.type
        assert kind.removesuffix("?") in SCHEMA_TYPES[str(plain)].split()


@pytest.mark.parametrize("name", SAMPLES)
def test_a_valid_call_is_accepted(name):
    assert OPERATORS[name].accepts(sample(name))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("permute_copy.out", [floats(1, 4), (1, 1), floats(4, 1)]),
        ("permute_copy.out", [floats(1, 4), (3, 0), floats(4, 1)]),
        ("permute_copy.out", [floats(1, 4), None, floats(4, 1)]),
        ("select_copy.int_out", [floats(2, 4), 0, 2, floats(4)]),
        ("slice_copy.Tensor_out", [floats(4, 4), 1, None, None, -1, floats(4, 4)]),
        ("cat.out", [(floats(2, 4), floats(4, 2)), 0, floats(4, 4)]),
        ("mm.out", [floats(4), floats(4, 4), floats(4, 4)]),
    ],
)
def test_a_malformed_call_gets_no_rule(name, args):
    name = f"aten::{name}"
    assert as_copy(name, args) is None
    assert cut_along(name, args[:-1], args[-1:], 0, {}) is None
    assert not folds.may_fold(OPERATORS[name], args)


def zeros(arg):
    if isinstance(arg, Tensor):
        return np.zeros(arg.sizes, arg.dtype.name.removeprefix("b") if "float" in arg.dtype.name else arg.dtype.name)
    return list(map(zeros, arg)) if isinstance(arg, tuple) else arg


@pytest.fixture(scope="module")
def core_rules():
    return cortex_m_rules("cortex-m55")


@pytest.mark.parametrize("name", WITH_RULES)
def test_no_call_makes_a_rule_raise(name, core_rules):
    record, accepted = OPERATORS[name], Counter()
    for args in (sample(name), *spoiled_calls(name, 300)):
        *inputs, result = args
        accepted[record.accepts(args)] += 1
        as_copy(name, args)
        facts.special_path(record.signature, args, facts.Kernels())
        facts.rounds_by_shape(record.signature, args, facts.Kernels())
        if record.temp_bytes and record.accepts(args):
            assert record.arguments.call(record.temp_bytes, args) >= 0
        if folds.may_fold(record, args):
            folds.evaluate(record, zeros(tuple(inputs)), result)
        for axis in range(len(result.sizes) if isinstance(result, Tensor) else 0):
            if cut := cut_along(name, inputs, [result], axis, core_rules):
                assert math.prod(result.sizes)
                assert {*cut.follows, *cut.literals(cut.grain, False)} <= set(range(len(inputs)))
    assert accepted[True]
    assert accepted[False]


def test_a_rule_is_given_what_it_names_in_any_order():
    arguments, x, y = Arguments("input, dim: dim, step: int? -> out"), floats(2), floats(3)

    def rule(result, axis, dim, dilation=7, **rest):
        return result, axis, dim, dilation, rest

    assert arguments.call(rule, [x, 0, None, y], axis=5, unused=6) == (y, 5, 0, 7, {"input": x, "step": None})


def test_a_bug_in_a_rule_is_not_taken_for_no_rule():
    name, args = "aten::neg.out", [floats(4), floats(4)]
    with pytest.raises(IndexError):
        cut_along(name, args[:1], args[1:], 0, {name: lambda axis, result, source: source.sizes[1]})
    with pytest.raises(TypeError, match="dims"):
        OPERATORS[name].arguments.call(lambda dims: dims, args)
