import random
from dataclasses import replace

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch import nn

from snugfit.api.inspect import inspect
from snugfit.footprint.timeline import Block, live_bytes
from snugfit.formats import program as p
from snugfit.report.inspect import inspection_text
from snugfit.target import Bank, Target
from tests.footprint.programs import chain, delegated, method, not_understood, pte, stateful, tensor
from tests.support.export import Function, export


def only(program, **options):
    [inspected] = inspect(program, **options).methods
    return inspected


def test_the_peak_names_its_instruction_and_tensors():
    [arena] = only(pte(chain(16, 32, 256, 128, 16)), target=Target((Bank("dtcm"),))).arenas
    assert (arena.bank, arena.bytes, arena.bound) == ("dtcm", 448, 384)
    assert (arena.peak_instruction, arena.peak_operator) == (2, "aten::relu.out")
    assert [(e.tensor.name, e.live_bytes, e.tensor.first, e.tensor.last) for e in arena.live_at_peak] == [
        ("value:2", 256, 1, 2),
        ("value:3", 128, 2, 3),
    ]


def test_bytes_overwritten_in_place_count_once():
    inspected = only(pte(method([tensor(64, 0), tensor(64, 0)], [("aten::relu.out", 0, 1)])))
    assert inspected.arenas[0].bound == 64
    assert (inspected.inputs[0].overwritten_at, inspected.inputs[0].overwritten_by) == (0, "aten::relu.out")


def test_live_bytes_match_a_count_of_each_byte():
    rng = random.Random(0)
    for _ in range(200):
        corners = [(sorted(rng.sample(range(30), 2)), sorted(rng.choices(range(-1, 9), k=2))) for _ in range(8)]
        blocks = [Block(*space, *time) for space, time in corners]
        counted = [
            len({byte for b in blocks if b.first <= at <= b.last for byte in range(b.start, b.stop)})
            for at in range(-1, 9)
        ]
        assert live_bytes(blocks, 8) == counted


def test_inputs_survive_unless_their_bytes_are_written():
    values = [tensor(16, 0), tensor(16, 16), tensor(16), tensor(16, 32), tensor(16, 48), tensor(1, 31)]
    calls = [("aten::mul.out", 0, 1, 3), ("aten::mul.out", 2, 3, 4), ("aten::relu.out", 4, 5)]
    fates = only(pte(method(values, calls, inputs=(0, 1, 2)))).inputs
    assert [(fate.planned, fate.overwritten_at) for fate in fates] == [(True, None), (True, 2), (False, None)]
    assert only(pte(delegated("SomeBackend", b"data"))).inputs[0].overwritten_at is None


def test_state_is_named():
    inspected = only(pte(stateful(state_name="cache")))
    assert [(t.name, t.kind) for t in inspected.tensors] == [
        ("input:0", "input"),
        ("state:cache", "state"),
        ("output:0", "output"),
    ]
    assert inspected.arenas[0].state_bytes == 64


def test_the_source_line_is_shown_when_the_file_has_one():
    plain = chain(16, 16)
    traced = replace(plain.chains[0], stacktrace=((p.Frame("model.py", 42, "forward", ""),),))
    assert "model.py:42" in inspection_text(inspect(pte(replace(plain, chains=(traced,)))), 10)


def test_delegate_boundaries_are_priced():
    data = export(nn.Linear(64, 16), (torch.randn(8, 64),), partitioners=[XnnpackPartitioner()])
    inspected = only(data)
    [boundary] = inspected.delegates
    crossing = 4 * 8 * (64 + 16)
    assert (boundary.backend, boundary.calls, boundary.tensors) == ("XnnpackBackend", 1, 2)
    assert boundary.bytes == boundary.bytes_at_peak == boundary.largest_call_bytes == crossing
    assert inspected.arenas[0].bytes - inspected.arenas[0].padding_bytes == crossing


def test_the_dynamic_input_that_drives_the_peak_comes_first():
    module = Function(lambda _, small, large: (small.sin(), (large @ large.T).view(large.shape[0], 1, -1).cos().sum()))
    shapes = (({0: torch.export.Dim("few", min=2, max=4)}, {0: torch.export.Dim("many", min=2, max=100)}),)
    data = export(module, (torch.randn(3, 2), torch.randn(5, 2)), dynamic_shapes=shapes)
    first, second = only(data).dynamic
    assert (first.name, first.dims, first.bytes_at_peak) == ("input:1", (0,), 2 * 4 * 100 * 100)
    assert (second.name, second.tensors) == ("input:0", 2)


def test_a_method_that_is_not_understood_keeps_its_sizes():
    result = inspect(pte(not_understood()))
    [arena] = result.methods[0].arenas
    assert (arena.bytes, arena.bound) == (128, None)
    assert "cannot be followed" in inspection_text(result, 10)
