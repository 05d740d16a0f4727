"""What is done with each kind of input. Anything raised from here is a bug: named errors are expected, and caught."""

import collections
import contextlib
import json
import zlib

import snugfit
from snugfit.cli.common import _jsonable
from snugfit.errors import SnugfitError, UnsupportedError
from snugfit.footprint.ethos_u import read_stream
from snugfit.footprint.payloads import cuda_weights
from snugfit.footprint.xnnpack.call import call_needs
from snugfit.footprint.xnnpack.machines import MACHINES
from snugfit.formats.blob import Span
from snugfit.formats.delegates import XNNPACK, declared_arguments
from snugfit.formats.program import Tensor
from snugfit.formats.reader import read_program, read_wrapped
from snugfit.formats.weights import read_weights
from snugfit.formats.writer import encode_program
from snugfit.formats.xnnpack.reader import read_graph
from snugfit.formats.xnnpack.writer import encode_graph
from snugfit.narrowing.context.survey import written_lengths
from snugfit.report.diff import diff_text
from snugfit.report.estimate import estimate_text
from snugfit.report.header import c_header
from snugfit.report.html import inspection_page
from snugfit.report.inspect import inspection_text
from snugfit.report.plan import plan_text
from snugfit.report.verify import verify_text
from snugfit.target import Xnnpack

from . import seeds

READ, REPORT, PLAN = range(3)  # how far an input goes: each depth costs ten times the one before, or more

tally = collections.Counter()  # how many inputs each step took

_HELIUM = {"cpu": "cortex-m55", "overlap": True}
_PLANS = (
    {},
    {"smallest": True},
    {"offsets_only": True},
    {"keep_inputs": True, "max_file_growth": "1MiB"},
    {"device": "cuda:0"},
    {"target": seeds.TWO_BANKS, "fill_fast_bank": True},
    {"budget": 64, "advice": True},
    {"int8_io": True},
    _HELIUM,
    _HELIUM | {"smallest": True, "int8_io": True, "scratch_in_arena": True},
)
_BOARDS = ({}, {}, {"cpu": "cortex-m55"}, {"cpu": "cortex-m4", "scratch_in_arena": True}, {"budget": 64})


def _drawn(choices, data):
    return choices[zlib.crc32(data) % len(choices)]


def _lower_limit(program):
    """Options that halve the first axis of the first dynamic input, or else shorten a context."""
    for method in program.methods:
        for position, value in enumerate(method.values[index] for index in method.inputs):
            if isinstance(value, Tensor) and value.dynamism and value.sizes:
                shape = "x".join(map(str, ((value.sizes[0] + 1) // 2, *value.sizes[1:])))
                return {"max_shape": f"{method.name}:input:{position}={shape}"}
    return {"context": 4} if written_lengths(program) else {}


def _attempt(verb, *arguments, **options):
    with contextlib.suppress(SnugfitError):
        result = verb(*arguments, **options)
        json.dumps(result, default=_jsonable)
        tally[verb.__name__] += 1
        return result
    return None


def _verbs(program, depth, plan_options=None, **options):
    """Returns the plan, if one was made."""
    if depth < REPORT:
        return None
    board = _drawn(_BOARDS, program)
    if estimate := _attempt(snugfit.estimate, program, query_gpu=False, **board, **options):
        estimate_text(estimate, "snugfit plan")
        _attempt(c_header, estimate)
    if verification := _attempt(snugfit.verify, program, **options):
        verify_text(verification)
    if depth < PLAN:
        return None
    if inspection := _attempt(snugfit.inspect, program, advice="budget" in board, **board, **options):
        tally["advice"] += "budget" in board
        inspection_text(inspection, 10)
        inspection_page(inspection, title="fuzzed")
    plan_options = (plan_options or {}) | options
    if plan := _attempt(snugfit.plan, program, **plan_options):
        plan_text(plan, None)
        where = {name: value for name, value in plan_options.items() if name in ("cpu", "data")}
        verification = snugfit.verify(plan.to_bytes(".pte"), against=program, **where)
        assert verification.ok, verify_text(verification)
    return plan


def check_program(data, original=None, *, depth=PLAN):
    """Returns whether the reader took it."""
    try:
        program = read_program(data)
    except SnugfitError:
        return False
    tally["read"] += 1
    if depth >= REPORT and not program.unknown:
        written = encode_program(program).read()
        assert repr(read_program(written).methods) == repr(program.methods)  # repr, since NaN is not equal to itself
    plan = _verbs(data, depth, _drawn((*_PLANS, _lower_limit(program)), data))
    if depth < PLAN:
        return True
    other = original or (plan.to_bytes(".pte") if plan else data)
    for old, new in ((data, other), (other, data)):
        with contextlib.suppress(SnugfitError):
            verify_text(snugfit.verify(new, against=old))
    if difference := _attempt(snugfit.diff, other, data):
        diff_text(difference, 10)
    return True


def check_wrapped(data, *, depth=PLAN):
    """A bundle or a C array. Returns whether a plan was written, which must read back as that plan."""
    try:
        program = read_program(data)
    except SnugfitError:
        return False
    tally["read"] += 1
    if depth == READ:
        return False
    # What wraps a program matters only to `plan`, which writes it again. So that verb comes before the others.
    options = _drawn(({}, {"int8_io": True}, _lower_limit(program)), data)
    if not (plan := _verbs(data, depth, options) if depth == PLAN else _attempt(snugfit.plan, data, **options)):
        return False
    try:
        written = plan.to_bytes()
    except SnugfitError:
        return False
    assert read_wrapped(written)[0].read() == plan.to_bytes(".pte")
    return True


def check_weights(data, *, depth=PLAN):
    with contextlib.suppress(SnugfitError):
        read_weights(data)
        tally["read"] += 1
    _verbs(seeds.program_with_external_weights(), depth, data=data)


def _check_graph(blob, depth):
    try:
        graph = read_graph(Span.of(blob))
    except SnugfitError:
        return False
    tally["read XNNPACK"] += 1
    inputs = {value.position: value.dims for value in graph.values if value.is_input}
    with contextlib.suppress(UnsupportedError):
        call_needs(graph, inputs, Xnnpack(arch=_drawn(sorted(MACHINES), blob)))
        tally["XNNPACK's memory"] += 1
    if depth >= REPORT and not graph.unknown:
        written = encode_graph(graph).read()
        assert encode_graph(read_graph(Span.of(written))).read() == written
    if program := depth >= REPORT and seeds.calling(graph, blob):
        check_program(program, depth=depth)
    return True


def check_delegate(data, *, depth=PLAN):
    """The first byte chooses the back end."""
    backend, blob = seeds.backend_of(data), data[1:]
    declared_arguments(backend, Span.of(blob), 2)
    if backend == XNNPACK and _check_graph(blob, depth):
        return
    if read := {"EthosUBackend": read_stream, "CudaBackend": cuda_weights}.get(backend):
        tally[f"read {backend}"] += read(*seeds.holding(blob)) is not None
    if depth >= REPORT:
        plan = _verbs(seeds.delegated(backend, blob), depth)
        assert plan or depth < PLAN, "a delegate's data cannot make a program unplannable"


def check_target(data, *, depth=PLAN):
    if target := _attempt(snugfit.load_target, data):
        _verbs(seeds.program_with_state(), depth, target=target)


def check_problem(data, *, depth=PLAN):
    _attempt(snugfit.solve, data, time_limit=0.02)
