"""State, mutation and several methods, from the stock exporter."""

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

import snugfit
from snugfit.errors import ProofError
from snugfit.formats.reader import read_program
from tests.support.export import Function, export
from tests.support.programs import calls_of, method_of, operators_of, overlap, tensors_of
from tests.support.stock import bits, plan_and_compare, run_stock

CALLS = [(torch.randn(8, 8, generator=torch.Generator().manual_seed(seed)),) for seed in range(4)]


def accumulate(self, x):
    old = self.total.view(-1).sum()
    self.total.add_(x)
    self.last.copy_(x.sin())
    self.first.copy_(self.second.t())
    self.second.copy_(self.total * 0.5)
    return self.first + old + self.total


def stateful(function=accumulate):
    names = ("total", "last", "first", "second")
    return Function(function, **{name: torch.full((8, 8), float(at)) for at, name in enumerate(names)})


@pytest.mark.parametrize(("named", "initialised"), [(False, False), (False, True), (True, True)])
def test_state_survives_between_calls(named, initialised):
    passes = [InitializedMutableBufferPass([""])] * initialised
    program = export(stateful(), CALLS[0], emit_mutable_buffer_names=named, passes=passes)
    result = plan_and_compare(program, CALLS)
    assert not result.repairs
    assert operators_of(result).count("copy_") < operators_of(program).count("copy_")
    assert {tensor.name for tensor in tensors_of(result)} == {tensor.name for tensor in tensors_of(program)}
    assert not plan_and_compare(result.to_bytes(), CALLS).repairs


def test_state_that_is_only_written_keeps_its_own_bytes():
    def function(self, x):
        self.last.copy_(x.t())
        return x.sin().flip(0).cos()

    result = plan_and_compare(export(stateful(function), CALLS[0]), CALLS)
    [state] = [args[0] for name, args in calls_of(result) if name == "copy_"]
    assert not any(overlap(state, tensor) for tensor in tensors_of(result) if tensor != state)


@pytest.mark.parametrize("reinplace", [False, True])
def test_a_cache_is_updated_where_it_lies(reinplace):
    def function(self, row, position):
        self.cache.index_put_((position,), row.tanh())
        return (self.cache @ row.t()).softmax(0)

    calls = [(torch.randn(1, 32), torch.tensor([at])) for at in (0, 1, 63, 1)]
    program = export(Function(function, cache=torch.zeros(64, 32)), calls[0], run_reinplace_pass=reinplace)
    assert ("index_put_" in operators_of(program)) == reinplace
    result = plan_and_compare(program, calls)
    assert "copy_" not in operators_of(result)
    assert result.after.arenas < 1.1 * 64 * 32 * 4


def test_update_cache_writes_an_argument():
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

    def function(self, x, position):
        before = self.cache.sum(1)
        torch.ops.llama.update_cache(x.exp(), self.cache, position.item())
        return self.cache.amax(1) + before

    calls = [(torch.randn(1, 1, 2, 4), torch.tensor(at)) for at in (0, 3, 1, 3)]
    program = export(Function(function, cache=torch.zeros(1, 4, 2, 4)), calls[0])
    assert "update_cache" in operators_of(program)
    plan_and_compare(program, calls)


@pytest.mark.parametrize("planned", [True, False])
def test_a_mutated_input(planned):
    def function(_, x):
        before = x.sum(0)
        x.mul_(2).add_(1)
        return x.sin() + before

    planning = MemoryPlanningPass(alloc_graph_input=planned)
    program = export(Function(function), (CALLS[0][0].clone(),), memory_planning_pass=planning)
    result = snugfit.plan(program)
    assert not result.warnings
    seen = []
    for file in (program, result.to_bytes()):
        calls = [(x.clone(),) for (x,) in CALLS]
        seen.append((bits(run_stock(file, calls)), bits(calls)))
    assert seen[0] == seen[1]


class Twins(torch.nn.Module):
    """One state starts with the bytes of a constant."""

    def __init__(self, other_rows):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.full((8, 8), 3.0), requires_grad=False)
        self.register_buffer("twin", torch.full((8, 8), 3.0))
        self.register_buffer("other", torch.full((other_rows, 8), 7.0))

    def forward(self, x):
        before = self.twin.view(-1).sum()
        self.other.add_(1)
        self.twin.add_(x)
        return self.twin * self.scale + self.other[:8] + before

    def exported(self):
        return export(self, CALLS[0], emit_mutable_buffer_names=True, passes=[InitializedMutableBufferPass([""])])


def test_state_whose_data_cannot_be_told_from_the_file_is_refused():
    program = Twins(8).exported()
    assert {error.kind for error in snugfit.verify(program).errors} == {"state-data"}
    with pytest.raises(ProofError, match="does not say which"):
        snugfit.plan(program)


def test_named_state_that_equals_an_earlier_constant_is_repaired():
    program, eager = Twins(9).exported(), Twins(9)
    expected = [[eager(x)] for (x,) in CALLS]
    assert not torch.allclose(run_stock(program, CALLS)[0][0], expected[0][0])
    assert {error.kind for error in snugfit.verify(program).errors} == {"state-index"}
    for options in ({}, {"offsets_only": True}):
        result = snugfit.plan(program, **options)
        assert "'twin'" in result.repairs[0]
        torch.testing.assert_close(run_stock(result.to_bytes(), CALLS), expected)
        assert not plan_and_compare(result.to_bytes(), CALLS).repairs


def test_state_that_methods_share_stays_where_it_is():
    def update(self, x):
        self.total.add_(x)
        self.last.copy_(x.flip(0))
        return x.sin().cos()

    def read(self, x):
        self.total.add_(0)
        self.last.add_(0)
        return self.total.t() * x + self.last

    methods = {"update": stateful(update), "read": stateful(read), "other": Function(lambda _, x: x.exp().flip(0))}
    planning = MemoryPlanningPass(share_mutable_buffers=True)
    program = export(methods, CALLS[0], memory_planning_pass=planning, emit_mutable_buffer_names=True)
    calls = list(zip(("update", "other", "read", "update", "other", "read"), CALLS * 2, strict=False))
    result = plan_and_compare(program, calls)
    for name in ("update", "read"):
        before, after = ({t.name: t.allocation for t in tensors_of(file, name) if t.name} for file in (program, result))
        assert before == after
        assert method_of(result, name).arena_sizes[2] == method_of(program, name).arena_sizes[2]


def test_methods_share_folded_weights_and_constant_methods_are_kept():
    layer, x = torch.nn.Linear(64, 64), torch.randn(1, 64)
    modules = {"plain": layer, "activated": torch.nn.Sequential(layer, torch.nn.Tanh())}
    constants = {"size": 7, "scale": -0.0, "flag": True, "name": "tiny", "table": torch.arange(6.0), "pair": [1, 2]}
    exported = {name: torch.export.export(module, (x,)) for name, module in modules.items()}
    program = bytes(to_edge_transform_and_lower(exported, constant_methods=constants).to_executorch().buffer)
    result = plan_and_compare(program, [(name, (x,)) for name in modules] + [(name, ()) for name in constants])
    assert all("permute_copy" not in operators_of(result, name) for name in modules)
    assert result.after.file < result.before.file + 256
    assert [method.name for method in read_program(result.to_bytes()).methods] == [
        method.name for method in read_program(program).methods
    ]


def test_a_training_program_learns_the_same():
    from executorch.exir import to_edge
    from executorch.extension.training import _load_for_executorch_for_training_from_buffer, get_sgd_optimizer
    from torch.export.experimental import _export_forward_backward

    class Loss(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(8, 6), torch.nn.Sigmoid(), torch.nn.Linear(6, 8))

        def forward(self, x):
            return (self.layers(x) - x).square().mean()

    def losses(file):
        module = _load_for_executorch_for_training_from_buffer(file)
        optimizer, seen = None, []
        for inputs in CALLS:
            seen.append([module.forward_backward("forward", inputs)[0].clone()])
            optimizer = optimizer or get_sgd_optimizer(module.named_parameters(), 0.1)
            optimizer.step(module.named_gradients())
        return bits(seen)

    joint = _export_forward_backward(torch.export.export(Loss(), CALLS[0], strict=True))
    program = bytes(to_edge(joint).to_executorch().buffer)
    result = snugfit.plan(program)
    assert not result.warnings
    assert result.after.ram < result.before.ram
    assert losses(result.to_bytes()) == losses(program)
