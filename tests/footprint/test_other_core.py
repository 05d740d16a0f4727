"""A Cortex-M program has the scratch of the core that it was exported for."""

import snugfit
from snugfit.errors import MissingExtraError
from tests.cutting.test_cortex_m import exported  # noqa: F401


def test_it_does_not_fit_a_core_that_needs_more(exported):  # noqa: F811
    targets = [snugfit.Target(pointer_bits=32, cpu=cpu) for cpu in ("cortex-m55", "cortex-m4")]
    own, other = (snugfit.estimate(exported[0], target=target, budget="1MiB") for target in targets)
    assert (own.fits, other.fits) == (True, False)
    assert {finding.kind for finding in other.rejections} == {"scratch"}


def test_it_warns_if_the_scratch_could_not_be_checked(exported, monkeypatch):  # noqa: F811
    def missing(_):
        raise MissingExtraError("sizing the scratch", "executorch")

    assert snugfit.estimate(exported[0], cpu="cortex-m55").warnings == ()
    monkeypatch.setattr("snugfit.audit.scratch.scratch_sizers", missing)
    [warning] = snugfit.estimate(exported[0], cpu="cortex-m4").warnings
    assert "only assumed" in warning and "'executorch' extra" in warning
