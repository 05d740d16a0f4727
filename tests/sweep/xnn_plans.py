"""Plan and cut programs with XNNPACK delegates, whether that pays or not, and judge them on the stock runtime."""

from collections import Counter
from functools import partial

import snugfit
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.ops.pins import find_pinned
from snugfit.planner.options import Options
from snugfit.planner.search import Search
from tests.cutting.forcing import cut_at_random, cut_last_call
from tests.support.child import ABORTED, each_in_child
from tests.sweep.trials import Tally
from tests.sweep.xnn_bench import on_host, same
from tests.sweep.xnn_cases import KINDS
from tests.sweep.xnn_networks import program_of

_ALL_INTEGER = (("convolutional", "qint8"), ("perceptron", "qint8"))


def opened(program):
    """The new file, unproved, with every delegate split that may be."""
    parsed = read_program(program)
    search = Search(parsed, find_pinned(parsed, ()), Options(), {}, len(program))
    return encode_program(search.build(search.opening).program).read()


def _forms(case, program, whole):
    """Each has a name, and a file or None."""
    yield "opened", opened(program)
    if case[0] in KINDS:
        for axis, rows in enumerate(whole[0][0].shape):
            for step in {-(-rows // parts) for parts in (2, 7)} - {rows}:
                yield f"cut: axis {axis} by {step}", cut_last_call(program, axis, step)
        return
    for seed in (2 * case[2], 2 * case[2] + 1):
        cut, regions = cut_at_random(program, seed)
        yield f"cut: at random, seed {seed}", cut if regions else None


def _outputs(runner, program, calls):
    try:
        return runner(program, calls)
    except RuntimeError:
        return None


def _judge(tally, label, whole, got, *, may_round):
    if got is None:
        tally.faults.append(f"{label} fails")
        return
    pairs = [pair for calls in zip(whole, got, strict=True) for pair in zip(*calls, strict=True)]
    if not all(same(*pair) for pair in pairs):
        if (near := all(same(*pair, rounds=True) for pair in pairs)) and may_round:
            tally.counts["rounded"] += 1
        else:
            tally.faults.append(f"{label} {'rounds otherwise' if near else 'is wrong'}")


def try_plans(runner, case):
    program, calls = program_of(case)
    if (whole := _outputs(runner, program, calls)) is None:
        return Tally(Counter({f"refused whole: {case[0]} {case[1]}": 1}))
    tally = Tally(Counter(programs=1))
    for form, rewritten in _forms(case, program, whole):
        if rewritten:
            tally.counts[form.partition(":")[0]] += 1
            if not (proof := snugfit.verify(rewritten, against=program)).ok:
                tally.faults.append(f"{case} {form} is not proved: {proof.errors[0]}")
            may_round = form != "opened" and not proof.bit_exact and case[:2] not in _ALL_INTEGER
            _judge(tally, f"{case} {form}", whole, _outputs(runner, rewritten, calls), may_round=may_round)
    if case[0] not in KINDS:
        planned = snugfit.plan(program)
        tally.counts["planned"] += 1
        tally.faults += [f"{case} planned warns: {warning}" for warning in planned.warnings]
        _judge(tally, f"{case} planned", whole, _outputs(runner, planned.to_bytes(), calls), may_round=False)
    return tally


def sweep_plans(cases, runner=on_host):
    total = Tally()
    for case, tally in zip(cases, each_in_child(partial(try_plans, runner), cases), strict=True):
        if tally is not ABORTED:
            total += tally
        elif each_in_child(lambda case: _outputs(runner, *program_of(case)), [case]) != [ABORTED]:
            total.faults.append(f"{case} makes the runtime abort once it is rewritten")
        else:
            total.counts[f"refused whole: {case[0]} {case[1]}"] += 1
    return total
