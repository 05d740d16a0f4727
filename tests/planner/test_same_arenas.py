"""Methods that are given the same arenas, as the stock Python runtime gives them, or each their own."""

import random
from dataclasses import replace

import pytest
import torch
from executorch.runtime import Runtime

import snugfit
from snugfit import Bank, DoesNotFitError, Pin, Target
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.ops.sharing import shared_state_bytes
from tests.support.builder import Builder, Data, floats
from tests.support.programs import method_of, tensors_of
from tests.support.stock import bits, plan_and_compare, run_stock

WIDTH = 16
ROW = 4 * WIDTH
HIGH = 1 << 15  # above every method's temporaries


def method(b, rows, states=(), *, left_alone=False):
    """Adds to each state, and returns their sum. `states` are the arguments of `Builder.state`."""
    x = b.input([WIDTH])
    wide = b.op("mul.out", b.constant(floats(rows, 1)), x, out=[rows, WIDTH])
    wide = b.op("sin.out", b.op("flip.out", b.op("cos.out", wide), [1]))
    result = b.op("amax.out", wide, [0], False, out=[WIDTH])
    for fields in states:
        state = b.state([WIDTH], **fields)
        b.assign(state, b.op("add.out", state, result, 1, arena=1))
        result = b.op("add.out", result, state, 1)
    if left_alone:  # two jumps that cross, and are never taken
        at, true = len(b.instructions), int(b.literal(True))
        b.instructions += [p.JumpFalse(true, at + 2), p.JumpFalse(true, 0), p.JumpFalse(true, at + 1)]
    built = b.method(result)
    return replace(built, chains=(*built.chains, p.Chain(built.chains[0].instructions[:1]))) if left_alone else built


def program(**methods):
    data = Data()
    return data.encode([method(Builder(name, data=data), **fields) for name, fields in methods.items()])


def turns(names, rounds=3):
    order = [*names, *reversed(names)] * rounds
    return [(name, (torch.from_numpy(floats(WIDTH, seed=at)),)) for at, name in enumerate(order)]


def together(file, calls, of=None):
    outputs = bits(run_stock(file, calls))
    return [output for output, (name, _) in zip(outputs, calls, strict=True) if of is None or name in of]


def apart(file, calls):
    """One loaded program for each method."""
    names = dict.fromkeys(name for name, _ in calls)
    return {name: bits(run_alone(file, name, [inputs for called, inputs in calls if called == name])) for name in names}


def run_alone(file, name, calls):
    loaded = Runtime.get().load_program(file)
    alone = loaded.load_method(name)
    return [[out.clone() for out in alone.execute(inputs)] for inputs in calls]


def planned_both_ways(file, of=None, **options):
    """`of` are the methods that are right in the same arenas."""
    calls = turns([m.name for m in read_program(file).methods])
    result = snugfit.plan(file, **options)
    assert not [warning for warning in result.warnings if "not followed" not in warning]
    assert together(result.to_bytes(), calls, of) == together(file, calls, of)
    assert apart(result.to_bytes(), calls) == apart(file, calls)
    return result


def moved(file, name, was, now):
    """The file with the tensors of one method that start at `was` put at `now`."""
    parsed, old, new = read_program(file), p.Allocation(1, was), p.Allocation(1, now)

    def change(m):
        values = tuple(replace(v, allocation=new) if getattr(v, "allocation", None) == old else v for v in m.values)
        return replace(m, values=values, arena_sizes=(0, max(m.arena_sizes[1], now + ROW)))

    methods = tuple(change(m) if m.name == name else m for m in parsed.methods)
    return encode_program(replace(parsed, methods=methods)).read()


KINDS = [{}, {"name": "total"}, {"initial": floats(WIDTH)}]
BANKS = [Bank("tcm", 512), Bank("sram", alignment=64, reserved=[(0, 64)])]
OPTIONS = [
    {},
    {"offsets_only": True},
    {"smallest": True, "max_file_growth": "1000%"},
    {"keep_inputs": True},
    {"target": Target(BANKS)},
    {"target": Target(share_arenas=True)},
    {"target": Target(BANKS, share_arenas=True)},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_state_stays_clear_of_methods_that_spared_it(kind, options):
    file = program(step={"rows": 64, "states": [{"at": HIGH} | kind]}, helper={"rows": 1}, other={"rows": 8})
    result = planned_both_ways(file, **options)
    assert result.after.arenas < result.before.arenas / 2
    assert any("also if all are given the same arenas" in line for line in result.assumptions)
    planned_both_ways(result.to_bytes(), **options)


@pytest.mark.parametrize("options", OPTIONS)
def test_state_with_one_name_and_one_offset_stays_shared(options):
    keys = [{"name": "keys", "at": HIGH}]
    file = program(prefill={"rows": 64, "states": keys}, decode={"rows": 1, "states": keys}, helper={"rows": 2})
    calls = turns(["prefill", "decode"])
    assert together(file, calls, ["decode"]) != apart(file, calls)["decode"]
    result = planned_both_ways(file, **options)
    assert any(line.endswith("one name and one offset: keys") for line in result.assumptions)
    planned_both_ways(result.to_bytes(), **options)


def test_it_costs_no_ram_where_the_state_can_lie_on_top():
    step, helper = {"rows": 64, "states": [{"at": HIGH}]}, {"rows": 2}
    alone = snugfit.plan(program(step=step)).after.arenas + snugfit.plan(program(helper=helper)).after.arenas
    assert snugfit.plan(program(step=step, helper=helper)).after.arenas == alone


def test_a_method_without_state_keeps_its_size_beside_smaller_ones_with_state():
    file = program(a={"rows": 3, "states": [{"at": HIGH}]}, b={"rows": 3}, c={"rows": 1, "states": [{"at": HIGH // 2}]})
    result = planned_both_ways(file)
    assert result.after.arenas < 2048 and all(arena.after <= arena.before for arena in result.arenas)


def test_a_small_method_does_not_pay_for_the_height_of_a_large_one():
    step, large = {"rows": 1, "states": [{"at": HIGH}]}, {"rows": 64}
    alone = snugfit.plan(program(step=step)).after.arenas + snugfit.plan(program(large=large)).after.arenas
    target = Target([Bank("sram")])
    assert planned_both_ways(program(step=step, large=large), target=target).after.arenas <= alone + ROW


def filled_by_one_and_read_by_another():
    data = Data()
    fill, read = Builder("fill", data=data), Builder("read", data=data)
    x = fill.input([16])
    fill.assign(fill.state([16], at=4096), x)
    total = read.op("add.out", read.state([16], at=4096), read.input([16]), 1)
    return data.encode([fill.method(fill.op("neg.out", x)), read.method(total)])


def test_state_that_one_method_only_writes_stays_joint_or_is_said_to_be_parted():
    file, calls = filled_by_one_and_read_by_another(), [(name, (torch.ones(16),)) for name in ("fill", "read")]
    assert plan_and_compare(file, calls).after.arenas < 4096
    assert snugfit.plan(file, check=True).check.unchecked == ()
    parted = snugfit.plan(file, target=Target(share_arenas=True))
    assert any("share_mutable_buffers=True" in line for line in parted.assumptions)
    assert [found.kind for found in snugfit.verify(parted.to_bytes(), against=file).warnings] == ["parted-state"]


def test_state_without_a_name_in_the_same_bytes_is_parted_only_on_request():
    file = program(a={"rows": 64, "states": [{"at": HIGH}]}, b={"rows": 1, "states": [{"at": HIGH}]})
    planned_both_ways(file)
    parted, calls = snugfit.plan(file, target=Target(share_arenas=True)), turns("ab")
    assert {name: together(parted.to_bytes(), calls, name) for name in "ab"} == apart(file, calls)
    assert any("share_mutable_buffers=True" in line for line in parted.assumptions)
    assert [found.kind for found in snugfit.verify(parted.to_bytes(), against=file).warnings] == ["parted-state"]


def test_unread_copies_in_the_same_bytes_are_not_taken_for_joint_state():
    b = Builder("a")
    x = b.input([WIDTH], at=0)
    for source in (x, b.op("sin.out", x, at=ROW)):
        b.assign(b.tensor([WIDTH], at=HIGH), source)
    other = method(Builder("b", data=b.data), rows=1)
    planned_both_ways(b.data.encode([b.method(b.op("cos.out", x)), other]))


def test_what_was_safe_is_kept_though_other_state_is_overwritten():
    file = program(
        safe={"rows": 64, "states": [{"at": HIGH}]}, unsafe={"rows": 1, "states": [{"at": 0}]}, helper={"rows": 4}
    )
    result = planned_both_ways(file, of=["safe", "helper"])
    assert any("safe may write over state of unsafe" in line or "now kept apart" in line for line in result.assumptions)
    assert any("helper may write over state of unsafe" in line for line in snugfit.verify(file).assumptions)


@pytest.mark.parametrize("target", [None, Target([Bank("tcm", mem_id=2), Bank("sram", mem_id=1)])])
def test_state_in_arena_2_beside_private_and_joint_state(target):
    shared, keys = {"name": "shared", "arena": 2, "at": 0}, {"name": "keys", "at": HIGH}
    file = program(
        a={"rows": 64, "states": [shared, keys, {"at": HIGH + ROW}]}, b={"rows": 2, "states": [shared, keys]}
    )
    result = planned_both_ways(file, target=target)
    assert {t.allocation.mem_id for t in tensors_of(result, "a") if t.name == "keys"} == {1}


@pytest.mark.parametrize("options", [{}, {"target": Target([Bank("sram")])}, {"target": Target(share_arenas=True)}])
def test_a_method_that_is_left_alone(options):
    keys = {"name": "keys", "at": HIGH}
    file = program(
        frozen={"rows": 2, "states": [keys, {"at": HIGH + ROW}], "left_alone": True},
        a={"rows": 64, "states": [keys, {"at": HIGH + 2 * ROW}]},
    )
    result = planned_both_ways(file, **options)
    assert method_of(result, "frozen").values == method_of(file, "frozen").values
    assert method_of(result, "a").values != method_of(file, "a").values


def test_pins_are_met_beside_state():
    keys = {"name": "keys", "at": HIGH}
    file = program(a={"rows": 8, "states": [keys]}, b={"rows": 2, "states": [keys]}, c={"rows": 16})
    banks = [Bank("tcm"), Bank("sram")]
    result = planned_both_ways(file, target=Target(banks, [Pin("state:keys", "sram", 128, method="a")]))
    assert {t.allocation for name in "ab" for t in tensors_of(result, name) if t.name} == {p.Allocation(2, 128)}
    planned_both_ways(file, target=Target(banks, [Pin("input:0", "tcm", 0, method="c")]))
    with pytest.raises(DoesNotFitError, match="methods share the state 'keys' by its name and offset"):
        pins = [Pin("state:keys", "tcm", method="a"), Pin("state:keys", "sram", method="b")]
        snugfit.plan(file, target=Target(banks, pins))


def test_joint_state_stays_on_its_device():
    keys = [{"name": "keys", "at": HIGH}]
    result = snugfit.plan(program(a={"rows": 8, "states": keys}, b={"rows": 2, "states": keys}), device="cuda:0")
    [(_, device)] = {(t.allocation, t.device) for name in "ab" for t in tensors_of(result, name) if t.name}
    assert device.is_cpu


@pytest.mark.parametrize("kind", KINDS)
def test_the_verifier_rejects_state_that_another_method_now_overwrites(kind):
    file = program(step={"rows": 1, "states": [{"at": HIGH} | kind]}, helper={"rows": 64})
    assert snugfit.verify(moved(file, "step", HIGH, HIGH - ROW), against=file).verdict == "equal"
    wrong, calls = moved(file, "step", HIGH, 2048), turns(["step", "helper"])
    assert apart(wrong, calls) == apart(file, calls) and together(wrong, calls) != together(file, calls)
    checked = snugfit.verify(wrong, against=file)
    assert checked.verdict == "differs" and "overwrites the state of 'step'" in checked.errors[0].message


@pytest.mark.parametrize("share_arenas", [False, True])
def test_the_verifier_rejects_joint_state_that_was_parted(share_arenas):
    keys, target = [{"name": "keys", "at": HIGH}], Target(share_arenas=share_arenas)
    file = program(a={"rows": 1, "states": keys}, b={"rows": 1, "states": keys})
    assert snugfit.verify(file, target=target).ok
    checked = snugfit.verify(moved(file, "b", HIGH, HIGH + ROW), against=file, target=target)
    assert checked.verdict == "differs" and "shares the state 'keys'" in checked.errors[0].message


def random_program(rng):
    """And the methods that are right in the same arenas: those whose state lies above all temporaries."""
    joint = [{"name": f"joint{n}", "at": HIGH + n * ROW} for n in range(3)]
    joint += [{"name": "shared", "arena": 2, "at": 0}] * rng.randrange(2)
    methods, right, top = {}, [], HIGH + 3 * ROW
    for name in "abcd"[: rng.randint(2, 4)]:
        states = [state for state in joint if rng.random() < 0.4]
        for _ in range(rng.randrange(3)):
            kind = rng.choice([{}, {"name": f"own{top}"}, {"initial": floats(WIDTH, seed=top)}])
            states.append({"at": top} | kind)
            top += ROW
        if rng.random() < 0.2:  # last, so that it does not reach the other state
            states.append({"name": f"low {name}"})
        else:
            right.append(name)
        methods[name] = {"rows": rng.choice([1, 3, 16, 64]), "states": states}
    return program(**methods), right


@pytest.mark.parametrize("seed", range(40))
def test_random_methods_are_right_both_ways(seed):
    rng = random.Random(seed)
    file, right = random_program(rng)
    for _ in range(2):
        options = rng.choice(OPTIONS)
        if "target" in options and shared_state_bytes(read_program(file)):
            options = {"target": replace(options["target"], banks=())}
        file = planned_both_ways(file, of=right, **options).to_bytes()
