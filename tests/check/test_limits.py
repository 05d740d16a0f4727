"""The check stays within lowered limits, and reaches their ends."""

import numpy as np
import pytest

import snugfit
from snugfit.check.domain import domain_of
from snugfit.check.schedule import propose
from snugfit.formats.reader import read_program
from tests.planner.test_limits import LLAMA, LOWER, MODEL, layers
from tests.support.programs import method_of

pytestmark = pytest.mark.usefixtures("runtime")
DYNAMIC_LLAMA = LLAMA.with_stem("llama_custom_xnnpack")


def test_sizes_shrink_and_grow_within_the_new_bound():
    program = read_program(MODEL)
    domain = domain_of(program, program.methods[0], method_of(layers(forward=8)))
    shapes = [slot.call.inputs[0].data.shape for slot in propose([domain], [], exact=False)]
    assert shapes == [(rows, 16) for rows in (8, 1, 8, 4, 8, 4)]
    check = snugfit.plan(MODEL, max_shape=LOWER, check=True).check
    assert (check.status, check.calls, check.unchecked) == ("passed", 8, ())


def test_positions_reach_the_end_of_the_new_context_and_no_further():
    result = snugfit.plan(DYNAMIC_LLAMA, context=7, check=True)
    assert (result.check.status, result.check.unchecked) == ("passed", ())
    assert snugfit.verify(result.to_bytes(), against=DYNAMIC_LLAMA, check=True).check == result.check
    domain = domain_of(
        read_program(DYNAMIC_LLAMA), method_of(DYNAMIC_LLAMA.read_bytes(), "forward"), method_of(result, "forward"), 7
    )
    calls = [slot.call.inputs for slot in propose([domain], [], exact=True)]
    assert max(tokens.data.size + position.data.item() for tokens, position in calls) == 7


def test_given_inputs_beyond_the_new_limits_are_named():
    with pytest.raises(snugfit.InputError, match="input 0"):
        snugfit.plan(MODEL, max_shape=LOWER, check=True, inputs=[np.zeros((9, 16), np.float32)])
    with pytest.raises(snugfit.CheckError, match="within the new context of 7 tokens"):
        snugfit.plan(LLAMA, context=7, check=True, inputs=[np.array([[1]]), np.array([7])])
