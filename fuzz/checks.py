"""What is done with each kind of input. Anything raised from here is a bug: named errors are expected, and caught."""

import contextlib
import json
import zlib

import snugfit
from snugfit.cli.common import _jsonable
from snugfit.errors import SnugfitError
from snugfit.formats.reader import read_program, read_wrapped
from snugfit.formats.writer import encode_program
from snugfit.report.diff import diff_text
from snugfit.report.estimate import estimate_text
from snugfit.report.header import c_header
from snugfit.report.html import inspection_page
from snugfit.report.inspect import inspection_text
from snugfit.report.plan import plan_text
from snugfit.report.verify import verify_text

from . import seeds

_PLANS = (
    {},
    {"smallest": True},
    {"offsets_only": True},
    {"keep_inputs": True, "max_file_growth": "1MiB"},
    {"device": "cuda:0"},
    {"target": seeds.TWO_BANKS},
)


def _attempt(verb, *arguments, **options):
    with contextlib.suppress(SnugfitError):
        result = verb(*arguments, **options)
        json.dumps(result, default=_jsonable)
        return result
    return None


def _every_verb(program, plan_options=None, **options):
    if estimate := _attempt(snugfit.estimate, program, query_gpu=False, **options):
        estimate_text(estimate, "snugfit plan")
        _attempt(c_header, estimate)
    if inspection := _attempt(snugfit.inspect, program, **options):
        inspection_text(inspection, 10)
        inspection_page(inspection, title="fuzzed")
    if verification := _attempt(snugfit.verify, program, **options):
        verify_text(verification)
    if plan := _attempt(snugfit.plan, program, **(plan_options or {}), **options):
        plan_text(plan, None)
    return plan


def check_program(data, original=None):
    """Returns whether the reader took it."""
    try:
        program = read_program(data)
    except SnugfitError:
        return False
    if not program.unknown:
        written = encode_program(program).read()
        assert repr(read_program(written).methods) == repr(program.methods)  # repr, since NaN is not equal to itself
    plan = _every_verb(data, _PLANS[zlib.crc32(data) % len(_PLANS)])
    other = original or (plan.to_bytes() if plan else data)
    for old, new in ((data, other), (other, data)):
        if verification := _attempt(snugfit.verify, new, against=old):
            verify_text(verification)
    if difference := _attempt(snugfit.diff, other, data):
        diff_text(difference, 10)
    return True


def check_wrapped(data):
    """A bundle or a C array. Returns whether a plan was written, which must read back as that plan."""
    if not (plan := _attempt(snugfit.plan, data, int8_io=bool(zlib.crc32(data) % 2))):
        return False
    try:
        written = plan.to_bytes()
    except SnugfitError:
        return False
    assert read_wrapped(written)[0].read() == plan.to_bytes(".pte")
    return True


def check_weights(data):
    _every_verb(seeds.program_with_external_weights(), data=data)


def check_delegate(data):
    """The first byte chooses the back end."""
    backend = seeds.BACKENDS[sum(data[:1]) % len(seeds.BACKENDS)]
    assert _every_verb(seeds.delegated(backend, data[1:])), "a delegate's data cannot make a program unplannable"


def check_target(data):
    if target := _attempt(snugfit.load_target, data):
        _every_verb(seeds.program_with_state(), target=target)


def check_problem(data):
    _attempt(snugfit.solve, data, time_limit=0.02)
