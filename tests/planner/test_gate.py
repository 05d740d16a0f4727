"""Nothing is written unless it was proved, whatever the passes do."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit.errors import DoesNotFitError, ProofError
from snugfit.formats.program import Allocation
from snugfit.ir.model import kernel
from snugfit.placement import placer as placement
from snugfit.planner import planner, stages
from snugfit.verifier.elements import ElementProver
from tests.support.builder import Builder, floats
from tests.support.programs import operators_of
from tests.support.stock import bits, run_stock

CALLS = [(torch.from_numpy(floats(256, 1, seed=seed)),) for seed in range(2)]
DROPPED = "a smaller plan was dropped because it could not be proved"


def program():
    b = Builder()
    wide = b.op("mul.out", b.input([256, 1]), b.constant(floats(1, 256)), out=[256, 256])
    return b.build(b.op("amax.out", b.op("cos.out", b.op("sin.out", wide)), [1], False, out=[256]))


def sine_for_cosine(graph):
    wrong = [at for at, node in enumerate(graph.nodes) if node.name == "aten::cos.out"]
    for at in wrong:
        graph.nodes[at] = kernel("aten::sin.out", *graph.nodes[at].args[:2], origins=graph.nodes[at].origins)
    return len(wrong)


def pile_up(monkeypatch):
    """Every plan, however cautious, gets all its tensors at offset 0."""
    place = placement.Placer.place

    def piled(self, room=None, **effort):
        placed = place(self, room, **effort)
        return replace(placed, places={storage: Allocation(at.mem_id, 0) for storage, at in placed.places.items()})

    monkeypatch.setattr(placement.Placer, "place", piled)


def assert_right(result, file):
    assert snugfit.verify(result.to_bytes(), against=file).verdict == "equal"
    assert bits(run_stock(result.to_bytes(), CALLS)) == bits(run_stock(file, CALLS))


def test_a_wrong_pass_gives_a_cautious_plan_and_a_warning(monkeypatch):
    monkeypatch.setattr(stages, "drop_dead", sine_for_cosine)
    result = snugfit.plan(program())
    [warning] = result.warnings
    assert warning.startswith(DROPPED) and "aten::cos" in warning
    assert "cos" in operators_of(result) and result.after.arenas < result.before.arenas
    assert_right(result, program())


def test_wrong_offsets_leave_the_program_as_it_was(monkeypatch):
    pile_up(monkeypatch)
    result = snugfit.plan(program())
    assert len(result.warnings) == 2 and all(warning.startswith(DROPPED) for warning in result.warnings)
    assert result.after.arenas == result.before.arenas
    assert_right(result, program())


def test_a_cautious_plan_must_still_meet_the_budget(monkeypatch):
    monkeypatch.setattr(stages, "drop_dead", sine_for_cosine)
    with pytest.raises(ProofError, match="no plan could be proved"):
        snugfit.plan(program(), budget="128KiB", max_file_growth="1000%")


def test_if_no_plan_can_be_proved_the_command_writes_nothing(tmp_path):
    (tmp_path / "in.pte").write_bytes(program())
    (tmp_path / "out.pte").write_bytes(b"an earlier plan")
    script = (
        "import runpy; from snugfit.verifier import findings, prover\n"
        "def refuse(self, goals): raise findings.Mismatch(findings.DIFFERS, 'injected')\n"
        "prover.Prover.prove = refuse; runpy.run_module('snugfit', run_name='__main__')"
    )
    arguments = ["plan", tmp_path / "in.pte", "-o", tmp_path / "out.pte", "--map", tmp_path / "map.json"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "no plan could be proved" in done.stdout + done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"in.pte", "out.pte"}
    assert (tmp_path / "out.pte").read_bytes() == b"an earlier plan"


def out_of_memory(*_):
    raise MemoryError


def test_a_cut_whose_proof_runs_out_of_memory_gives_a_plan_without_cuts(monkeypatch):
    options = {"smallest": True, "max_file_growth": "1000%"}
    assert snugfit.plan(program(), **options).regions
    monkeypatch.setattr(ElementProver, "prove", out_of_memory)
    result = snugfit.plan(program(), **options)
    assert result.warnings == (f"{DROPPED}: the proof ran out of memory",)
    assert not result.regions and result.after.arenas < result.before.arenas
    assert_right(result, program())


def test_if_every_proof_runs_out_of_memory_there_is_no_plan(monkeypatch):
    monkeypatch.setattr(planner, "verify_program", out_of_memory)
    with pytest.raises(ProofError, match="nothing was written: the proof ran out of memory"):
        snugfit.plan(program())


def test_a_refusal_names_all_that_holds_ram():
    b = Builder()
    file = b.build(*b.op_many("topk.values", b.input([256]), 4, 0, True, True, outs=[[4], b.tensor([4], "int64")]))
    parts = r"the arenas take 1,072, the method allocator takes [\d,]+, scratch takes 4,096"
    with pytest.raises(DoesNotFitError, match=parts):
        snugfit.plan(file, budget=2048)
