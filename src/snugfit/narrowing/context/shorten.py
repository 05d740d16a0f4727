"""Propose a shorter context, and have the verifier check it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.narrowing.bounds import lower_bounds
from snugfit.narrowing.context import metadata
from snugfit.narrowing.context.data import with_shorter_data
from snugfit.narrowing.context.resize import resized
from snugfit.narrowing.context.result import Cache, CacheCopies, Context, ContextChange
from snugfit.narrowing.context.survey import Survey
from snugfit.verifier.context.proof import Shortening, prove_shortening
from snugfit.verifier.context.steps import Refused


def find_context(program: p.Program) -> Context:
    """It tries one shortening, without touching any weights, to learn whether that would be refused."""
    try:
        survey = Survey(program)
    except Refused as refusal:
        return Context(None, reason=str(refusal))
    caches = tuple(survey.caches())
    found = Context(survey.tokens, caches, _bytes_per_token(program, caches), tuple(_copies(caches)))
    trial = min(survey.shortest, survey.tokens)
    try:
        prove_shortening(survey.methods, resized(program, survey, trial), trial, with_data=False)
    except Refused as refusal:
        return replace(found, tokens=None, reason=str(refusal))
    return replace(found, shortest=trial)


def shorten_context(program: p.Program, tokens: int) -> tuple[p.Program, ContextChange]:
    """Raise UnsupportedError with the reason if it is not recognised, and InputError if `tokens` is out of range."""
    try:
        survey = Survey(program)
        if tokens == survey.tokens:
            return program, ContextChange(tokens, tokens, 0, 0, 0)
        shortening = proved_shortening(program, survey, tokens)
    except Refused as refusal:
        raise Refused(f"the context cannot be shortened: {refusal}") from None
    bounds = _input_bounds(shortening, tokens)
    shortened = metadata.follow_token_bound(shortening.program, lower_bounds(shortening.program, bounds))
    caches = tuple(survey.caches())
    tables = {(at, value) for at, value, _ in survey.shortened(tokens) if survey.methods[at].tensors[value].is_constant}
    return shortened, ContextChange(
        before=survey.tokens,
        after=tokens,
        caches=len(caches),
        cache_bytes_saved=_bytes_per_token(program, caches) * (survey.tokens - tokens),
        tables=len(tables),
        metadata=tuple(metadata.restated(program, shortened)),
        lowered_inputs=tuple((method, position, shape) for (method, position), shape in bounds.items()),
        bit_exact=not shortening.rounding,
        rounding=tuple(sorted(shortening.rounding)),
    )


def proved_shortening(program: p.Program, survey: Survey, tokens: int) -> Shortening:
    """Its inputs keep their bounds."""
    if tokens > survey.tokens:
        raise InputError(f"the context is {survey.tokens} tokens, and only a new export can raise it to {tokens}")
    if tokens < survey.shortest:
        raise InputError(f"a context of {tokens} is too short: this program needs at least {survey.shortest} tokens")
    shortening = prove_shortening(survey.methods, with_shorter_data(program, resized(program, survey, tokens)), tokens)
    shortened = shortening.program
    for name in (metadata.CONTEXT, metadata.PREFILL):
        shortened = metadata.stating_at_most(shortened, name, tokens)
    return replace(shortening, program=shortened)


def _input_bounds(shortening: Shortening, tokens: int) -> dict[tuple[str, int], tuple[int, ...]]:
    """No call can take more tokens than the context holds."""
    bounds = {}
    for method in shortening.program.methods:
        reaches = shortening.reaches[method.name]
        axes = {reach.length for reach in reaches.values() if reach.length} | {(each.input, 0) for each in reaches}
        for value, axis in sorted(axes):
            tensor = method.values[value]
            if isinstance(tensor, p.Tensor) and not tensor.is_static and tensor.sizes[axis] > tokens:
                shape = (*tensor.sizes[:axis], tokens, *tensor.sizes[axis:][1:])
                bounds[method.name, method.inputs.index(value)] = shape
    return bounds


def _bytes_per_token(program: p.Program, caches: tuple[Cache, ...]) -> int:
    values = {method.name: method.values for method in program.methods}
    shared = {getattr(values[c.method][c.value], "allocation", None): c.bytes_per_token for c in caches if c.shared}
    return sum(shared.values()) + sum(cache.bytes_per_token for cache in caches if not cache.shared)


def _copies(caches: tuple[Cache, ...]) -> Iterator[CacheCopies]:
    holders: dict[tuple[str, int], dict[str, None]] = defaultdict(dict)
    for cache in caches:
        if cache.name and not cache.shared:
            holders[cache.name, cache.bytes_per_token * cache.shape[cache.axis]][cache.method] = None
    return (CacheCopies(name, tuple(methods), size) for (name, size), methods in holders.items() if len(methods) > 1)
