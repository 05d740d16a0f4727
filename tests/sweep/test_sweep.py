"""A quick form of the sweep: on the stock runtime, a piece gives what the whole gave."""

import pytest

from snugfit.ops.records import OPERATORS as RECORDS
from tests.ops.samples import SAMPLES
from tests.support.random_programs import seeds
from tests.sweep.cases import OPERATORS, drawn, emptied, every_broadcast
from tests.sweep.trials import sweep, try_rewrites, try_unwritten

GROUPS = 8


def test_whatever_may_be_cut_aliased_or_run_in_place_is_swept():
    rewritten = {name for name, r in RECORDS.items() if (r.cut and not r.needs_core) or r.copy or r.in_place}
    # The first has no result of its own, and the wheel has no kernels for the others.
    assert rewritten - set(OPERATORS) == {"aten::copy_", "cortex_m::pad.out", "cortex_m::quantized_activation.out"}


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_calls_survive_every_rewrite(group):
    tally = sweep([drawn(name, seed) for name in OPERATORS[group::GROUPS] for seed in seeds(4)])
    assert tally.faults == []
    assert tally.counts["cuts"] > 50
    assert tally.counts["aliased or in place"] > 10


def in_rows_of_one(case):
    return try_rewrites(case, steps=[1])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "float32") for name in ("add.out", "sub.out", "mul.out", "div.out")), ("le.Tensor_out", "bool")],
)
def test_the_optimized_binary_kernels_at_every_broadcast(name, dtype):
    cases = [case for shape in ((3, 2, 5), (5, 3)) for case in every_broadcast(f"aten::{name}", dtype, shape)]
    tally = sweep(cases, in_rows_of_one)
    assert tally.faults == []
    assert tally.counts["cuts"] > 100


def test_a_kernel_that_is_given_nothing_writes_its_result_or_is_known_not_to():
    tally = sweep([case for name in SAMPLES for case in emptied(name)], try_unwritten)
    assert tally.faults == []
    assert tally.counts["results on used bytes"] > 30


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if record.writes_from_nothing])
def test_each_kernel_that_is_trusted_to_write_from_nothing_is_tried(name):
    calls = [*emptied(name), *(drawn(name, seed) for seed in range(120) if name in OPERATORS)]
    operands = ([t for arg in call.args for t in (arg if isinstance(arg, list) else [arg])] for call in calls)
    given_nothing = [c for c, ts in zip(calls, operands, strict=True) if any(0 in getattr(t, "shape", ()) for t in ts)]
    tally = sweep(given_nothing, try_unwritten)
    assert tally.faults == []
    assert tally.counts["results on used bytes"]
