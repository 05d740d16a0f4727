import pytest

from snugfit.api.diff import diff
from snugfit.errors import InputError
from snugfit.target import Bank, Target
from tests.footprint.programs import chain, delegated, method, not_understood, pte, tensor, vela_stream

OLD = pte(chain(16, 32, 64, 16))
NEW = pte(chain(16, 32, 576, 16))


def test_equal_programs_differ_in_nothing():
    result = diff(OLD, OLD, max_growth=0)
    assert result.within_limit and not (result.pools or result.tensors or result.delegates)


def test_the_pool_and_the_tensor_that_grew_are_named():
    result = diff(OLD, NEW)
    assert result.within_limit is None
    assert [(c.method, c.name, c.growth) for c in result.pools] == [("forward", "arena 1 on cpu", 512)]
    [grown] = result.tensors
    assert (grown.name, grown.old_bytes, grown.new_bytes) == ("value:2 from aten::relu.out", 64, 576)
    assert grown.at_peak


def test_an_inserted_tensor_does_not_make_its_followers_look_changed():
    [added] = diff(OLD, pte(chain(16, 48, 32, 64, 16))).tensors
    assert (added.old_bytes, added.new_bytes) == (None, 48)


def test_the_limit_is_a_size_or_a_percentage_of_the_old_ram():
    assert diff(OLD, NEW, max_growth=512).within_limit
    assert diff(OLD, NEW, max_growth="511").totals[0].excess == 1
    percent = 100 * 512 // diff(OLD, NEW).totals[0].old_bytes
    assert [diff(OLD, NEW, max_growth=f"{percent + more}%").within_limit for more in (0, 1)] == [False, True]
    assert diff(NEW, OLD, max_growth="0%").within_limit
    with pytest.raises(InputError):
        diff(OLD, NEW, max_growth="much")


def test_with_a_target_each_bank_is_limited():
    def placed(fast, slow):
        return pte(method([tensor(fast, 0), tensor(slow, 0, mem_id=2)], [("aten::relu.out", 0, 1)]))

    old, new = placed(64, 128), placed(128, 64)
    assert diff(old, new, max_growth=0).within_limit
    result = diff(old, new, max_growth=0, target=Target((Bank("fast"), Bank("slow"))))
    assert [total.name for total in result.totals if total.excess] == ["bank fast"]


def test_delegates_that_grew_are_named():
    def compiled(scratch, weights):
        stream = vela_stream(weight_data=bytes(weights), scratch_size=scratch.to_bytes(4, "little"))
        return pte(delegated("EthosUBackend", stream))

    result = diff(compiled(1024, 16), compiled(4096, 48), max_growth="1KiB")
    assert [(c.name, c.growth) for c in result.delegates] == [
        ("delegate 0 (EthosUBackend) scratch", 3072),
        ("delegate 0 (EthosUBackend) data", 32),
    ]
    assert result.within_limit is False and result.uncounted == ("EthosUBackend",)


def test_methods_may_come_and_go_or_not_be_understood():
    result = diff(pte(chain(16, 16, name="gone"), chain(16, 16)), pte(not_understood(), chain(32, 32, name="new")))
    arenas = {c.method: (c.old_bytes, c.new_bytes) for c in result.pools if c.name.startswith("arena")}
    assert arenas == {"gone": (32, None), "forward": (32, 128), "new": (None, 64)}
    assert {c.method for c in result.tensors} == {"gone", "new"} and "'forward'" in result.warnings[0]
