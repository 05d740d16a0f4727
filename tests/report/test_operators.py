"""The operators to link, judged by ExecuTorch's own tools for selective builds."""

import re
from pathlib import Path

import pytest
import yaml
from executorch.codegen.tools.gen_oplist import gen_oplist
from executorch.codegen.tools.gen_selected_op_variants import write_selected_op_variants
from torchgen.selective_build.selector import SelectiveBuilder

import snugfit
from snugfit.report.operators import operators_text
from tests.footprint.programs import hostile, pte
from tests.report.test_firmware import ETHOS_U, run
from tests.support.builder import Builder

CLASSIFIER = Path(__file__).parents[2] / "examples/classifier.pte"


def selected(path):
    return set(yaml.safe_load(path.read_text())["operators"])


def variants(path):
    """For each operator, the element types that a build would compile."""
    write_selected_op_variants(path, path.parent)
    parts = (path.parent / "selected_op_variants.h").read_text().split('compare("')[1:]
    return {part.partition('"')[0]: set(re.findall(r"ScalarType::(\w+)", part)) for part in parts}


@pytest.mark.parametrize("models", [[CLASSIFIER], [CLASSIFIER, ETHOS_U]], ids=["one", "two"])
def test_both_forms_select_what_the_programs_themselves_would(tmp_path, models):
    listed, ours, theirs = tmp_path / "ops.txt", tmp_path / "ours.yaml", tmp_path / "theirs.yaml"
    run("estimate", *models, "--operators", listed, "--operators", ours)
    names, types = set(), {}
    for model in models:
        gen_oplist(theirs, model_file_path=str(model))
        names |= selected(theirs)
        types |= variants(theirs)
    assert selected(ours) == names and variants(ours) == types
    selector = SelectiveBuilder.from_yaml_path(ours)
    assert all(map(selector.is_operator_selected, names)) and not selector.is_operator_selected("aten::erf.out")
    gen_oplist(theirs, root_ops=listed.read_text())
    assert selected(theirs) == names


def test_every_type_in_a_list_of_tensors_is_built(tmp_path):
    b = Builder()
    program = b.build(b.op("cat.out", [b.input([2]), b.input([2], "int32")], 0, out=[4]))
    path = tmp_path / "ops.yaml"
    path.write_text(operators_text(snugfit.estimate(program).operators, path))
    assert variants(path) == {"cat.out": {"Float", "Int"}}


def test_a_program_without_operators_selects_none(tmp_path):
    b, path = Builder(), tmp_path / "ops.yaml"
    path.write_text(operators_text(snugfit.estimate(b.build(b.input([2]))).operators, path))
    assert not SelectiveBuilder.from_yaml_path(path).operators


def test_a_name_that_is_no_identifier_never_reaches_a_build():
    with pytest.raises(snugfit.UnsupportedError, match="no build can select"):
        operators_text(snugfit.estimate(pte(hostile())).operators, Path("ops.txt"))
