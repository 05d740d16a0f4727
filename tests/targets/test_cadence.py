"""Double buffering with Cadence's iDMA. The stock runtime lacks its kernels, so the files are only read."""

from pathlib import Path

import pytest
import torch
from executorch.backends.cadence.aot import ops_registrations  # noqa: F401
from executorch.backends.cadence.aot.memory_planning import CadenceMemoryPlanning, CompileMode
from executorch.backends.cadence.aot.utils import MemoryConfig

import snugfit
from snugfit import Bank, ProofError, Target, UnsupportedError
from snugfit.export import Planner
from tests.support.builder import Builder
from tests.support.export import Function
from tests.targets.boards import assert_within_banks, calls_in, plans_of
from tests.targets.exporting import exported, lowered, nodes, squares

TARGET = snugfit.load_target(Path(__file__).parents[2] / "examples" / "targets" / "dsp.toml")


def double_buffered(_, x):
    """Each tile is loaded while the one before it is worked on."""
    cadence = torch.ops.cadence
    loading, total = cadence.idma_copy(x + 0, 0), x.cos()
    for tile in range(4):
        ready = cadence.idma_wait(loading, tile)
        if tile < 3:
            loading = cadence.idma_copy(x + tile + 1, tile + 1)
        total = (total @ ready).sin().flip(0)
    return torch.cat([total, x.neg()])


def cadence_planner():
    return CadenceMemoryPlanning(MemoryConfig([65536], [16]), CompileMode.MINIMAL, mem_algo=1)


@pytest.fixture(scope="module")
def edge():
    return lowered(Function(double_buffered), squares(0))


def transfers(file):
    """(source, destination) of each, having checked that nothing touches either until its wait."""
    plan = plans_of(file)["forward"]
    copies, waits = calls_in(plan, "cadence::idma_copy"), calls_in(plan, "cadence::idma_wait")
    assert len(copies) == len(waits) == 4
    for (start, (source, *_, destination)), (end, (awaited, *_, result)) in zip(copies, waits, strict=True):
        assert start < end and awaited == result == destination and not source.meets(destination)
        between = [span for number, args in calls_in(plan) if start < number < end for span in args if span]
        assert between and not any(span.meets(source) or span.meets(destination) for span in between)
    return [(args[0], args[-1]) for _, args in copies]


@pytest.mark.parametrize("route", ["plan", "smallest", "offsets_only", "stock", "export"])
def test_loads_are_pinned_to_two_banks_and_both_ends_live_until_the_wait(edge, route):
    target, original = TARGET, exported(edge, None if route == "stock" else cadence_planner())
    # Cadence's planner reuses a source that is in flight. The stock one also lays a wait's result apart.
    faults = {"dma-source", "dma-result"} if route == "stock" else {"dma-source"}
    assert {error.kind for error in snugfit.verify(original).errors} == faults
    if route == "export":
        file = exported(edge, Planner(target))
    else:
        result = snugfit.plan(
            original, target=target, smallest=route == "smallest", offsets_only=route == "offsets_only"
        )
        assert result.repairs and not result.warnings
        file = result.to_bytes()
    sources, destinations = zip(*transfers(file), strict=True)
    assert {span.mem_id for span in sources} == {3}
    assert [span[:2] for span in destinations[::2]] == [(1, 1024)] * 2
    assert [span.mem_id for span in destinations[1::2]] == [2, 2]
    assert_within_banks(file, target)
    checked = snugfit.verify(file, against=original, target=target)
    assert (checked.verdict, checked.warnings) == ("equal", ())


@pytest.mark.parametrize("fault", ["dma-source", "dma-result"])
def test_those_faults_are_forgiven_only_in_the_original(edge, fault):
    sound, faulty = exported(edge, Planner()), exported(edge)
    checked = snugfit.verify(faulty, against=sound)
    assert not checked.ok and fault in {error.kind for error in checked.errors}


def test_a_program_that_changes_a_source_in_flight_is_refused():
    b = Builder(reuse=False)
    source = b.op("sin.out", b.input([64]))
    local = b.op("cadence::idma_copy.out", source, 0, 0)
    b.assign(b.view(source, [8, 8]), b.input([8, 8]))
    with pytest.raises(ProofError, match="while a transfer reads it"):
        snugfit.plan(b.build(b.op("cadence::idma_wait.out", local, 0, out=b.view(local, [64]))))


def test_a_load_without_a_pin_stays_in_arena_1(edge):
    target = Target([Bank("fastest", mem_id=2), Bank("dtcm", mem_id=1)])
    planned = snugfit.plan(exported(edge, cadence_planner()), target=target).to_bytes()
    for file in (planned, exported(edge, Planner(target))):
        assert {destination.mem_id for _, destination in transfers(file)} == {1}


@pytest.mark.parametrize("laid_out", [False, True])
def test_an_operator_that_moves_nothing_needs_its_tensors_inside_each_other(edge, laid_out):
    class Joining(Planner):
        def run(self, graph_module, graph_signature=None):
            [join] = nodes(graph_module, "aten_cat")
            join.target = torch.ops.aten._cat_nop.out
            for number, part in enumerate(join.args[0] if laid_out else ()):
                part.meta["spec"].storage_base, part.meta["spec"].storage_base_offset = join.meta["spec"], 256 * number
            return super().run(graph_module, graph_signature)

    if not laid_out:
        with pytest.raises(UnsupportedError, match=r"_cat_nop.* give them a storage_base"):
            exported(edge, Joining(TARGET))
        return
    plan = plans_of(exported(edge, Joining(TARGET)))["forward"]
    first, second, whole = (calls_in(plan, f"aten::{name}")[-1][1][-1] for name in ("flip", "neg", "_cat_nop"))
    assert (first, second) == (whole._replace(stop=whole.start + 256), whole._replace(start=whole.start + 256))
