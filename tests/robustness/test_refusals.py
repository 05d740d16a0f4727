"""A sound program that cannot be planned or run here is refused in its own terms, with what to try."""

import pytest

import snugfit
from snugfit.errors import ProofError, UnsupportedError
from tests.support.builder import Builder
from tests.support.int8_layers import Network, convolution


def test_scratch_for_another_core_is_named_by_the_instruction_of_the_original():
    net = Network("cortex-m4")
    padded = net.pad(net.input(8, 8, 16), (1, 1), (1, 1))  # planning folds this into the next instruction
    result = net.apply(convolution(16, 16, padding=(0, 0), kind="depthwise_conv2d"), padded)
    with pytest.raises(ProofError, match=r"instruction 1 .* scratch .* export it for that core"):
        snugfit.plan(net.builder.build(result.ref), cpu="cortex-m55")


@pytest.mark.parametrize(("stock", "remedy"), [(True, "Without --stock"), (False, "--plugin")])
def test_an_operator_without_a_kernel(stock, remedy):
    b = Builder()
    with pytest.raises(UnsupportedError, match=f"mine::first.*{remedy}"):
        snugfit.run(b.build(b.op("mine::first.out", b.input([4]))), stock=stock)
