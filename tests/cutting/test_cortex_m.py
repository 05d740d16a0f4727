"""The stock wheel has no Cortex-M kernels, so these programs run on ExecuTorch's reference implementations."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import snugfit
from snugfit.formats import program as p
from snugfit.ops.cuts_cortex_m import cortex_m_rules
from snugfit.ops.table import scratch_sizers
from tests.cutting.forcing import cut_at_random
from tests.support.programs import method_of, with_value

M55 = snugfit.Target(pointer_bits=32, cpu="cortex-m55")  # the exporter's default


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.ReLU(), nn.Conv2d(32, 32, 1))
        shrinking = [nn.MaxPool2d(3, 2, 1), nn.Conv2d(32, 8, (3, 2), (2, 1), (1, 0)), nn.AvgPool2d(2)]
        self.tail = nn.Sequential(*shrinking)

    def forward(self, x):
        x = self.stem(x)
        return self.tail(x + self.body(x))


@pytest.fixture(scope="module")
def exported():
    pytest.importorskip("tosa_serializer")
    from benchmarks.exporting import Case, lower

    torch.manual_seed(0)
    image = torch.randn(1, 3, 45, 31).contiguous(memory_format=torch.channels_last)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        edge = lower(Case({"forward": Network().eval()}, [("forward", (image,))], quantize="cortex_m"))
        program = bytes(edge.to_executorch().buffer)
    return program, lambda file: snugfit.run(file, inputs=[image]).outputs[0]


def scratches(program):
    """The value number of each scratch that has a size to be right about."""
    method, sizers = method_of(program), scratch_sizers(M55.cpu)
    calls = (call for call in method.chains[0].instructions if isinstance(call, p.KernelCall))
    found = (call.args[-3] for call in calls if str(method.operators[call.operator]) in sizers)
    return [index for index in found if method.values[index].nbytes]


def test_bands_give_the_same_integers_in_less_memory(exported):
    program, run = exported
    result = snugfit.plan(program, target=M55, smallest=True)
    assert result.regions
    assert not result.warnings
    assert result.after.ram < 0.7 * snugfit.plan(program, target=M55).after.ram
    assert len(np.unique(run(program))) > 20
    np.testing.assert_array_equal(run(result.to_bytes()), run(program))


@pytest.mark.parametrize("seed", range(8))
def test_any_cut_is_right_and_is_proved(exported, seed):
    program, run = exported
    cut, regions = cut_at_random(program, seed, rules=cortex_m_rules(M55.cpu), target=M55)
    assert regions
    np.testing.assert_array_equal(run(cut), run(program))
    assert snugfit.verify(cut, against=program, target=M55).verdict == "equal"


def test_scratch_is_sized_exactly_as_the_exporter_sizes_it(exported):
    program, _ = exported
    assert snugfit.verify(program, target=M55).ok
    for file in (program, snugfit.plan(program, target=M55, smallest=True).to_bytes()):
        assert len(scratches(file)) >= 3
        for index in scratches(file):
            short = with_value(file, index, sizes=(method_of(file).values[index].nbytes - 1,))
            errors = snugfit.verify(short, target=M55).errors
            assert {error.kind for error in errors} == {"scratch"}
            assert "cortex-m55" in errors[0].message


def test_nothing_is_cut_for_a_core_that_is_not_named(exported):
    program, _ = exported
    target = replace(M55, cpu=None)
    result = snugfit.plan(program, target=target, smallest=True)
    assert not result.regions
    assert any("name the target's cpu" in line for line in result.assumptions)
    assert any("names its cpu" in line for line in result.left_alone)
    with pytest.raises(snugfit.DoesNotFitError, match="names its cpu"):
        snugfit.plan(program, target=target, budget=result.after.ram - 1)


def test_an_unknown_core_is_refused(exported):
    with pytest.raises(snugfit.InputError, match="did you mean 'cortex-m55'"):
        snugfit.plan(exported[0], target=replace(M55, cpu="cortex-m555"))
