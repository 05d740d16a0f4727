"""Layouts, element types, weights and delegates from the stock exporter."""

import json

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes import MemoryPlanningPass
from torch import nn
from torch.nn import functional as F

import snugfit
from tests.support.export import Function, export, export_manager
from tests.support.programs import method_of, operators_of, tensors_of, with_method
from tests.support.stock import bits, plan_and_compare, run_stock


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def draws(*shape, dtype=torch.float32):
    return [(torch.randn(*shape).to(dtype),) for _ in range(3)]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(8, 4, 1)
        self.norm, self.head = nn.BatchNorm2d(4), nn.Linear(4, 5)

    def forward(self, x):
        y = self.norm(self.first(x)).relu()
        y = self.second(torch.cat([y, x.clone()], 1)) + y
        a, b = F.max_pool2d(y, 2).split(2, 1)
        return self.head(torch.cat([b, a * 2], 1).mean((2, 3))).softmax(-1), y[:, 1:3].unsqueeze(0).tanh()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_element_types(dtype):
    calls = draws(1, 4, 6, 6, dtype=dtype)
    result = plan_and_compare(export(Block().eval().to(dtype), calls[0]), calls)
    assert result.after.arenas < result.before.arenas
    assert "permute_copy" not in operators_of(result)


def test_channels_last():
    def function(self, x):
        y = F.conv2d(x, self.weight, padding=1).relu()
        plain = (y + x).clone().contiguous()
        again = plain[:, :2].to(memory_format=torch.channels_last, copy=True)
        return y.sigmoid(), torch.cat([y, x], 1), plain.flatten(1) * 2, again, self.weight.contiguous() + 1

    calls = [(x.to(memory_format=torch.channels_last),) for (x,) in draws(1, 4, 6, 6)]
    weight = torch.randn(4, 4, 3, 3).to(memory_format=torch.channels_last)
    program = export(Function(function, weight=weight), calls[0])
    assert any(tensor.dim_order == (0, 2, 3, 1) for tensor in tensors_of(program))
    plan_and_compare(program, calls, max_file_growth="100%")


@pytest.mark.parametrize("planned", [True, False])
def test_odd_outputs(planned):
    def function(self, x, count):
        y = x.view(-1).sin()
        return x, y, y, y.view(4, 4), x[:0], self.weight, self.weight.t(), torch.ones(2) * count, y[4:8], count, None

    calls = [(x, 3) for (x,) in draws(4, 4)]
    planning = MemoryPlanningPass(alloc_graph_input=planned, alloc_graph_output=planned)
    program = export(Function(function, weight=torch.randn(3, 2)), calls[0], memory_planning_pass=planning)
    plan_and_compare(program, calls)


def test_unplanned_inputs_are_not_written():
    calls = draws(1, 4, 6, 6)
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    function = Function(lambda _, x: x.view(4, -1).relu().clone().view(-1).tanh())
    before = bits(calls)
    method = method_of(plan_and_compare(export(function, calls[0], memory_planning_pass=planning), calls))
    assert bits(calls) == before
    assert not any(method.values[index].allocation for index in (*method.inputs, *method.outputs))


def test_external_weights_are_never_folded(tmp_path):
    calls, files = draws(2, 16), []
    for name in ("planned", "swapped"):
        manager = export_manager(nn.Sequential(nn.Linear(16, 16), nn.ReLU()), calls[0], external_constants=True)
        (tmp_path / name).mkdir()
        manager.write_tensor_data_to_file(str(tmp_path / name))
        files.append(next((tmp_path / name).iterdir()))
    (original := tmp_path / "original.pte").write_bytes(manager.buffer)
    result = snugfit.plan(original, tmp_path / "small.pte", data=files[0])
    assert not result.warnings
    assert "permute_copy" in operators_of(result)
    assert any("external weights" in line for line in result.left_alone)
    outputs = [bits(run_stock(tmp_path / "small.pte", calls, data=file)) for file in files]
    assert outputs == [bits(run_stock(original, calls, data=file)) for file in files]
    assert outputs[0] != outputs[1]


def test_xnnpack_keeps_its_padding():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(7, 7), nn.Linear(7, 7)
            self.register_buffer("total", torch.zeros(3, 7))

        def forward(self, x):
            y = self.first(x).erf().cumsum(0)
            self.total.add_(y)
            return self.second(self.total.flip(0)[1:].erf()), (y * self.total).sign()

    calls = draws(3, 7)
    program = export(Mixed(), calls[0], partitioners=[XnnpackPartitioner()])
    result = plan_and_compare(program, calls)
    assert len(method_of(result).delegates) > 1
    end = max(tensor.allocation.offset + tensor.nbytes for tensor in tensors_of(result) if tensor.allocation)
    assert method_of(result).arena_sizes[1] >= end + 64
    assert not any("may read and write" in line for line in result.assumptions)
    unpadded = with_method(result.to_bytes(), arena_sizes=(0, end))
    assert [error.kind for error in snugfit.verify(unpadded).errors] == ["padding"]


def test_quantized_operators():
    import executorch.kernels.quantized  # noqa: F401

    def function(self, x):
        q, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
        weight = q.dequantize_per_channel(self.weight, self.scales, None, 0, *limits)
        y = q.dequantize_per_tensor(q.quantize_per_tensor(x, 0.05, 3, *limits)[1:], 0.05, 3, *limits)
        return q.quantize_per_tensor(F.linear(y, weight).relu(), 0.1, 0, *limits).view(-1)[5:]

    module = Function(function, weight=torch.randint(-99, 99, (5, 7), dtype=torch.int8), scales=torch.rand(5) / 50)
    calls = draws(3, 7)
    program = export(module, calls[0])
    assert "dequantize_per_channel" in operators_of(program)
    assert not any("may read and write" in line for line in plan_and_compare(program, calls).assumptions)


def test_tied_embeddings_meet_the_file_cap():
    calls = [(torch.randint(0, 512, (4,)),) for _ in range(2)]
    tied = Function(lambda self, x: F.linear(F.embedding(x, self.table), self.table), table=torch.randn(512, 32))
    program = export(tied, calls[0])
    capped = plan_and_compare(program, calls)
    assert "permute_copy" in operators_of(capped)
    assert capped.after.file <= 1.1 * len(program)
    free = plan_and_compare(program, calls, max_file_growth="110%")
    assert "permute_copy" not in operators_of(free)
    assert capped.file_cap_cost == pytest.approx(capped.after.arenas - free.after.arenas, rel=0.02)
    assert capped.file_cap_cost >= 512 * 32 * 4


def test_stack_traces_and_the_map_follow_their_instructions(tmp_path):
    calls = draws(1, 4, 6, 6)
    program = export(Block().eval(), calls[0], emit_stacktrace=True)
    result = plan_and_compare(program, calls, map_file=tmp_path / "map.json")
    [mapped] = json.loads((tmp_path / "map.json").read_text())["methods"]
    old, new = method_of(program), method_of(result)
    pairs = [(before, after) for before, afters in enumerate(mapped["instructions"]) for after in afters]
    assert sorted(after for _, after in pairs) == list(range(len(new.chains[0].instructions)))
    assert len(pairs) < len(old.chains[0].instructions) == len(mapped["instructions"])
    assert any(old.chains[0].stacktrace)
    for before, after in pairs:
        assert operators_of(program)[before] == operators_of(result)[after]
        assert old.chains[0].stacktrace[before] == new.chains[0].stacktrace[after]
        args = zip(old.chains[0].instructions[before].args, new.chains[0].instructions[after].args, strict=True)
        assert all(b in mapped["values"][a] for a, b in args)
