"""The export plug-in on control flow, and on several methods."""

import pytest
import torch
from executorch.exir.passes import MemoryPlanningPass
from functorch.experimental.control_flow import map as map_rows
from torch._higher_order_ops.scan import scan

import snugfit
from snugfit import Bank, DoesNotFitError, Pin, Target
from snugfit.export import Planner, pin
from tests.support.export import Function
from tests.support.programs import tensors_of
from tests.support.stock import bits, run_stock
from tests.targets.boards import assert_pins_hold, assert_within_banks, calls_in, plans_of
from tests.targets.exporting import arenas, exported, lowered, nodes, squares

CALLS = [(sign * squares(0)[0].abs() + torch.eye(8) * corner,) for sign in (1, -1) for corner in (4, -4)]
TURNS = [(name, squares(seed)) for seed, name in enumerate(["update", "read", "update", "update", "read"])]
NAMED = {"emit_mutable_buffer_names": True}


def branches(_, x):
    def nested(t):
        return torch.cond(t[0, 0] > 0, lambda u: u.sin() @ u, lambda u: u.cos(), (t,))

    first = torch.cond(x.sum() > 0, nested, lambda t: t.flip(0).atan(), (x,))
    second = torch.cond(x[1, 1] > 0, lambda t: t.exp().flip(1), lambda t: t.tanh(), (x,))
    return first.view(4, 16).flip(1).view(8, 8) - second, second


def loops(_, x):
    def step(carry, row):
        carry = (carry.view(2, 4).flip(0).view(8) + row).tanh()
        return carry, carry.cos().flip(0)

    mapped = map_rows(lambda row, other: (other.view(16, 4).sum(1)[:8] * row).sin().flip(0), x.cos(), x.neg())
    return scan(step, x[0].exp(), mapped)


@pytest.mark.parametrize("function", [branches, loops])
def test_control_flow_is_right_where_the_stock_plan_is_wrong(function):
    edge = lowered(Function(function), CALLS[0])
    with torch.no_grad():
        expected = [list(edge.exported_program().module()(*inputs)) for inputs in CALLS]
    stock, plain = exported(edge), exported(edge, Planner())
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(run_stock(stock, CALLS), expected, atol=1e-4, rtol=1e-4)
    assert arenas(plain) < arenas(stock)
    assert any(found.kind == "loop-view" for found in snugfit.verify(stock).warnings) == (function is loops)

    def prepare(edge):
        module = edge.exported_program().graph_module
        pin(nodes(module, "tanh")[0], "ddr", offset=4096)

    target = Target([Bank("tcm", 512), Bank("ddr")], [Pin("op:aten::sin", not_in=["tcm"])])
    banked = exported(edge, Planner(target), prepare=prepare)
    assert calls_in(plans_of(banked)["forward"], "aten::tanh")[0][1][-1][:2] == (2, 4096)
    assert_pins_hold(banked, target)
    for file in (plain, banked):
        torch.testing.assert_close(run_stock(file, CALLS), expected, atol=1e-4, rtol=1e-4)
        checked = snugfit.verify(file)
        assert (checked.verdict, checked.warnings) == ("sound", ())


def test_the_arms_of_a_cond_share_bytes_when_its_result_is_changed_in_place():
    def function(_, x):
        result = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))
        return result.index_put((x[0].argmax()[None],), x[:1]).exp()

    file = exported(lowered(Function(function), CALLS[0]), Planner(), run_reinplace_pass=True)
    torch.testing.assert_close(run_stock(file, CALLS), [[function(None, *inputs)] for inputs in CALLS])
    plan = plans_of(file)["forward"]
    assert calls_in(plan, "aten::sin")[0][1][-1] == calls_in(plan, "aten::cos")[0][1][-1]


def update(self, x):
    self.total.add_(x.tanh() @ x)
    self.count.add_(1)
    return self.total.relu() * self.count


def read(self, x):
    return (self.total * x.cos()).sin() + x


@pytest.fixture(scope="module")
def edge():
    methods = {
        function.__name__: Function(function, total=torch.zeros(8, 8), count=torch.zeros(8))
        for function in (update, read)
    }
    return lowered(methods, squares(0))


@pytest.mark.parametrize(
    "target",
    [
        Target(),
        Target([Bank("sram", "8KiB")]),
        Target([Bank("tcm", 512), Bank("sram", alignment=64, reserved=[(0, 64)])], [Pin("state:total", "sram", 512)]),
        Target([Bank("tcm", 1024, mem_id=2), Bank("ddr", mem_id=1)], share_arenas=True),
    ],
)
def test_methods_share_state_in_arena_2(edge, target):
    stock = exported(edge, MemoryPlanningPass(share_mutable_buffers=True), **NAMED)
    file = exported(edge, Planner(target, share_mutable_buffers=True), **NAMED)
    assert bits(run_stock(file, TURNS)) == bits(run_stock(stock, TURNS))
    assert snugfit.verify(file, target=target).ok
    assert_within_banks(file, target, shared_state=True)
    [place] = {t.allocation for name in ("read", "update") for t in tensors_of(file, name) if t.name == "total"}
    assert place.mem_id == 2 and place.offset == (512 if target.pins else place.offset)
    assert len({sizes[1] for sizes in arenas(file)}) == 1
    assert target.banks or all(ours <= theirs for ours, theirs in zip(arenas(file), arenas(stock), strict=True))


def test_shared_state_cannot_be_pinned_out_of_arena_2(edge):
    planner = Planner(Target([Bank("tcm"), Bank("sram")], [Pin("state:total", "tcm")]), share_mutable_buffers=True)
    with pytest.raises(DoesNotFitError, match=r"state total is shared.* give mem_id = 2"):
        exported(edge, planner)


@pytest.mark.parametrize("share_arenas", [False, True])
def test_methods_divide_a_bank_and_pins_know_their_names(edge, share_arenas):
    pins = [Pin("input:0", "tcm", 256, method="update"), Pin("input:0", "ddr", method="read")]
    target = Target([Bank("tcm", 768), Bank("ddr")], pins, share_arenas=share_arenas)
    file = exported(edge, Planner(target))
    checked = snugfit.verify(file, against=exported(edge), target=target)
    assert (checked.verdict, checked.warnings) == ("equal", ())
    assert_pins_hold(file, target)
    assert_within_banks(file, target)


def test_an_offset_that_cannot_count_from_the_start_of_its_bank_is_warned_of(edge):
    with pytest.warns(UserWarning, match="update: the offset of pin 'input:0' counts from this method's arena"):
        exported(edge, Planner(Target([Bank("sram")], [Pin("input:0", "sram", 256)])))


def test_a_planner_keeps_nothing_from_one_program_to_the_next(edge):
    def fresh():
        return Planner(Target([Bank("tcm", 768), Bank("ddr")]), share_mutable_buffers=True)

    seen = []

    def fail_in_second_method(module):
        seen.append(module)
        if len(seen) == 2:
            raise RuntimeError("a pass of the user's")
        return torch.fx.passes.infra.pass_base.PassResult(module, False)

    planner, expected = fresh(), exported(edge, fresh())
    assert exported(edge, planner) == exported(edge, planner) == expected
    with pytest.raises(RuntimeError, match="a pass of the user's"):
        exported(edge, planner, passes=[fail_in_second_method])
    assert exported(edge, {"update": planner, "read": planner}) == expected


def test_state_is_as_safe_in_the_same_arenas_as_the_stock_planner_leaves_it():
    def step(self, x):
        return self.total.add_(x.sin().cos().sum(0)) * 1

    def fill(self, x):
        return self.total.add_(x.repeat(4, 1).flip(0).sum(0)) * 1

    def helper(_, x):
        return x.sum()

    calls = [(name, squares(seed)) for seed, name in enumerate(["step", "helper"] * 3)]
    edge = lowered({"step": Function(step, total=torch.zeros(8)), "helper": Function(helper)}, squares(0))
    stock, file = exported(edge), exported(edge, Planner())
    assert any("also if all are given the same arenas" in line for line in snugfit.verify(stock).assumptions)
    assert snugfit.verify(file, against=stock).verdict == "equal"
    assert bits(run_stock(file, calls)) == bits(run_stock(stock, calls))

    calls = [(name, squares(seed)) for seed, name in enumerate(["step", "fill"] * 3)]
    edge = lowered({f.__name__: Function(f, total=torch.zeros(64, 8)) for f in (step, fill)}, squares(0))
    stock, file = exported(edge, **NAMED), exported(edge, Planner(Target([Bank("tcm", 2304), Bank("ddr")])), **NAMED)
    assert any(line.endswith("one offset: total") for line in snugfit.verify(stock).assumptions)
    assert bits(run_stock(file, calls)) == bits(run_stock(stock, calls))
    with pytest.warns(UserWarning, match="each get their own 'total'.* share_mutable_buffers=True"):
        exported(edge, Planner(Target(share_arenas=True)), **NAMED)
