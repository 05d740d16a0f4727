"""What an original computes between its quantized inputs and outputs, as a program to compare a rewrite with.

The floats on the caller's side of a quantize or a dequantize take the integers' type where they lie, and the call
becomes a copy. That is sound if nothing else ever sees those floats, which the original's trace shows. Moving elements
and converting each by itself can be done in either order, so moves may come between.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace

from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID, members
from snugfit.formats.quantized_io import QuantizedTensor
from snugfit.ops import facts as s
from snugfit.sizes import align_up
from snugfit.verifier.examine import Examined
from snugfit.verifier.findings import DIFFERS, UNPROVEN, Mismatch
from snugfit.verifier.terms import Application, Carried, Choice, Content, Operand, Place, Result, Symbol, Term
from snugfit.verifier.trace import Trace

_QUANTIZES = {
    "cortex_m::quantize_per_tensor.out",
    "quantized_decomposed::quantize_per_tensor.out",
    "quantized_decomposed::quantize_per_tensor.Tensor_out",
}
_DEQUANTIZES = {name.replace("::", "::de") for name in _QUANTIZES}
_REARRANGES = {
    s.VIEW,
    "dim_order_ops::_clone_dim_order.out",
    "dim_order_ops::_to_dim_order_copy.out",
    *[
        "aten::alias_copy.out",
        "aten::clone.out",
        "aten::detach_copy.out",
        "aten::expand_copy.out",
        "aten::permute_copy.out",
        "aten::select_copy.int_out",
        "aten::slice_copy.Tensor_out",
        "aten::squeeze_copy.dim_out",
        "aten::squeeze_copy.dims_out",
        "aten::t_copy.out",
        "aten::transpose_copy.int_out",
        "aten::unsqueeze_copy.out",
        "aten::view_copy.out",
    ],
}
_MEASURES = {s.SIZE_OF_DIM, "aten::sym_numel"}
_COPY = p.Operator("aten::alias_copy", "out")
_SCALARS = {"float64": "<d", "int64": "<q"}


def between(old: Examined, new: p.Program, claims: Sequence[QuantizedTensor]) -> p.Program:
    """Raise Mismatch unless each claim is just what the original does."""
    methods, rewritten = {m.name: m for m in old.program.methods}, {m.name: m for m in new.methods}
    for name in dict.fromkeys(claim.method for claim in claims):
        if name not in old.traces or len(methods[name].chains) != 1:
            raise Mismatch(UNPROVEN, f"the original's {name} is missing, or cannot be followed")
        boundary = _Boundary(old.program, old.traces[name], old.shared_bytes)
        methods[name] = boundary.method([claim for claim in claims if claim.method == name], rewritten[name])
    return replace(old.program, methods=tuple(methods.values()))


def _label(claim: QuantizedTensor) -> str:
    return f"{claim.kind} {claim.index} of {claim.method}"


def _terms(content: Content | None) -> set[Term]:
    found: set[Term] = set()
    pending = list(content or ())
    while pending:
        if (term := pending.pop()[0]) not in found:
            found.add(term)
            pending += (*term.yes, *term.no) if isinstance(term, Choice) else ()
    return found


class _Floats:
    """The terms that are floats of one input or of one dequantize, and the tensors and bytes that hold them."""

    def __init__(self, claim: QuantizedTensor, term: Term, value: int, place: Place | None) -> None:
        self.claim, self.terms, self.values, self.places = claim, {term}, {value}, {place}
        self.calls: set[int] = set()  # the instructions that may name them

    def refusal(self, why: str) -> Mismatch:
        return Mismatch(UNPROVEN, f"{_label(self.claim)} cannot be {self.claim.dtype}: in the original, {why}")


class _Boundary:
    def __init__(self, program: p.Program, trace: Trace, shared_bytes: int) -> None:
        self._program, self._trace, self._old, self._shared_bytes = program, trace, trace.method, shared_bytes
        self._values, self._arenas = list(trace.method.values), list(trace.method.arena_sizes)
        self._copies: dict[int, Application] = {}
        jumps = [(at, i.destination) for at, i in enumerate(trace.instructions) if isinstance(i, p.JumpFalse)]
        self._conditional = {at for jump in jumps for at in range(min(jump), max(jump))}

    def method(self, claims: Sequence[QuantizedTensor], new: p.Method) -> p.Method:
        old, outputs = self._old, {claim.index: claim for claim in claims if claim.kind == "output"}
        if any(isinstance(old.values[index], p.IndexList) for index in (*old.inputs, *old.outputs)):
            raise Mismatch(UNPROVEN, f"{old.name} takes or gives a list, which is not followed here")
        if (len(old.inputs), len(old.outputs)) != (len(new.inputs), len(new.outputs)):
            raise Mismatch(DIFFERS, f"{old.name} has other inputs or outputs than the original")
        for claim in (claim for claim in claims if claim.kind == "input"):
            self._input(claim, new)
        while outputs:
            self._outputs(outputs)
        steps = list(self._trace.instructions)
        for at, call in self._copies.items():
            source, result = call.operands[0].value, call.operands[-1].value
            steps[at] = p.KernelCall(len(old.operators), (source, result, result))
        return replace(
            old,
            values=tuple(self._values),
            chains=(replace(old.chains[0], instructions=tuple(steps)),),
            operators=(*old.operators, _COPY),
            arena_sizes=tuple(self._arenas),
        )

    def _input(self, claim: QuantizedTensor, new: p.Method) -> None:
        index = self._old.inputs[claim.index]
        given = (term for write in self._trace.writes if write.value == index for term, _, _ in write.content)
        term = next((term for term in given if isinstance(term, Symbol) and term.key == ("input", claim.index)), None)
        if term is None or self._old.inputs.count(index) > 1:
            raise Mismatch(DIFFERS, f"{_label(claim)} is no tensor of its own in the original")
        floats = _Floats(claim, term, index, self._trace.tensors.home(index))
        quantizes = self._follow(floats)
        if not quantizes or self._reached_outputs(floats):
            raise floats.refusal("it is also an output" if quantizes else "nothing quantizes it")
        for call in quantizes:
            self._convert(floats, call, real=call.operands[0], integer=call.operands[-1])
        self._retype(floats)
        before, after = self._values[index], new.values[new.inputs[claim.index]]
        if isinstance(before, p.Tensor) and isinstance(after, p.Tensor) and after.allocation and not before.allocation:
            # The runtime copies what the caller would have lent it, which the caller cannot tell.
            self._values[index] = before.placed(self._unused_bytes(1, before.nbytes), 0)

    def _unused_bytes(self, mem_id: int, size: int) -> p.Allocation:
        self._arenas += [0] * (mem_id + 1 - len(self._arenas))
        start = align_up(self._arenas[mem_id], 16)
        self._arenas[mem_id] = start + size + 64
        return p.Allocation(mem_id, start)

    def _outputs(self, claims: dict[int, QuantizedTensor]) -> None:
        """Those that come from one dequantize, which are taken out of `claims`."""
        first = next(iter(claims.values()))
        call = self._source(self._trace.outputs[first.index].content)
        if call is None or len(call.results) != 1:
            raise Mismatch(DIFFERS, f"{_label(first)} does not come from a dequantize in the original")
        result = call.operands[-1]
        floats = _Floats(first, call.results[0], result.value, self._trace.tensors.home(result.value))
        if self._follow(floats):
            raise floats.refusal("its floats are quantized again")
        for position in self._reached_outputs(floats):
            if position not in claims:
                raise floats.refusal(f"output {position} has the same floats")
            floats.claim = claims.pop(position)
            self._take(floats, self._trace.outputs[position], "the caller")
            self._convert(floats, call, real=result, integer=call.operands[0])
        if first.index in claims:
            raise floats.refusal("it cannot be followed")
        self._retype(floats)

    def _source(self, content: Content | None) -> Application | None:
        while content and isinstance(term := content[0][0], Result):
            if term.call.name not in _REARRANGES:
                return term.call if term.call.name in _DEQUANTIZES else None
            content = term.call.operands[0].content
        return None

    def _reached_outputs(self, floats: _Floats) -> list[int]:
        return [at for at, output in enumerate(self._trace.outputs) if _terms(output.content) & floats.terms]

    def _follow(self, floats: _Floats) -> list[Application]:
        """Through every call that sees them. Return the quantizes."""
        quantizes = []
        for call in self._trace.applications:
            if call.name in _MEASURES:
                floats.calls.add(call.instruction)
                continue
            seen = [operand for operand in call.operands if _terms(operand.content) & floats.terms]
            if not seen:
                continue
            if seen != call.operands[:1] or call.name not in _QUANTIZES | _REARRANGES:
                raise floats.refusal(f"{call.label} uses its floats")
            self._require_plain(floats, call)
            self._take(floats, seen[0], call.label)
            if call.name in _QUANTIZES:
                quantizes.append(call)
                continue
            source, result = seen[0].tensor, call.operands[-1]
            if not (source and result.tensor and source.dtype == result.tensor.dtype):
                raise floats.refusal(f"{call.label} changes their type")
            floats.terms.update(call.results)
            floats.values.add(result.value)
            if call.name != s.VIEW:
                floats.places.add(self._trace.tensors.home(result.value))
        return quantizes

    def _require_plain(self, floats: _Floats, call: Application) -> None:
        known = self._trace.calls[call.instruction]
        if call.instruction in self._conditional or not known or known.guessed or call.is_refused:
            raise floats.refusal(f"{call.label} is in a branch or a loop, or has unexpected arguments")
        floats.calls.add(call.instruction)

    def _take(self, floats: _Floats, operand: Operand, reader: str) -> None:
        """Smaller elements still meet only if each tensor starts where the one that was written did."""
        place, content = operand.place, operand.content or ()
        written = next((w.content for w in self._trace.writes if w.places == (place,) and w.content == content), None)
        is_view = operand.value in self._trace.tensors.redirected and operand.value in floats.values
        if not is_view and not (written and place in floats.places and _terms(content) <= floats.terms):
            raise floats.refusal(f"{reader} reads only a part of its floats, or more than them")
        if not operand.tensor or operand.tensor.dtype != self._tensor(min(floats.values)).dtype:
            raise floats.refusal(f"{reader} reads its floats as another type")
        floats.values.add(operand.value)

    def _tensor(self, index: int) -> p.Tensor:
        tensor = self._old.values[index]
        assert isinstance(tensor, p.Tensor)
        return tensor

    def _convert(self, floats: _Floats, call: Application, *, real: Operand, integer: Operand) -> None:
        self._require_plain(floats, call)
        claim, one, other = floats.claim, real.tensor, integer.tensor
        if not (one and other) or (one.sizes, one.dim_order, one.dynamism) != (
            other.sizes,
            other.dim_order,
            other.dynamism,
        ):
            raise floats.refusal(f"{call.label} changes the layout")
        found = (*map(self._number, call.args[1:6]), other.dtype.name)
        code = BY_NAME[claim.dtype].code
        if found != (claim.scale, claim.zero_point, claim.quant_min, claim.quant_max, code, claim.dtype):
            raise Mismatch(
                DIFFERS,
                f"the type, scale, zero point or range recorded for {_label(claim)} is not that of {call.label}",
            )
        self._copies[call.instruction] = call

    def _number(self, arg: object) -> object:
        tensor = arg.tensor if isinstance(arg, Operand) else None
        if not tensor or not tensor.is_constant or tensor.is_external or tensor.nbytes != 8:
            return arg
        layout = _SCALARS.get(tensor.dtype.name)
        return struct.unpack(layout, self._program.constant(tensor).read())[0] if layout else arg

    def _retype(self, floats: _Floats) -> None:
        self._add_views(floats)
        self._require_unseen(floats)
        for index in floats.values:
            self._values[index] = replace(self._tensor(index), dtype=BY_NAME[floats.claim.dtype])
        if sliding := floats.calls & self._trace.sliding:
            self._move_apart(floats, sliding)

    def _move_apart(self, floats: _Floats, sliding: set[int]) -> None:
        """A conversion may slide over its operand, but the copy that stands for it may not."""
        for finding in self._trace.tensors.findings.values():
            if finding.kind == "overlap" and finding.instruction in sliding:
                raise floats.refusal(finding.message)
        tensors = {index: self._tensor(index) for index in sorted(floats.values)}
        size, dtype = max(tensor.nbytes for tensor in tensors.values()), BY_NAME[floats.claim.dtype]
        moved: dict[p.Allocation, p.Allocation] = {}
        for index, tensor in tensors.items():
            if tensor.allocation:
                if tensor.allocation not in moved:
                    moved[tensor.allocation] = self._unused_bytes(tensor.allocation.mem_id, size)
                self._values[index] = replace(tensor, dtype=dtype, allocation=moved[tensor.allocation])

    def _add_views(self, floats: _Floats) -> None:
        """A view reads no bytes, so it is found by the tensors that it names. Both ends must keep one type."""
        pending = [call for call in self._trace.applications if call.name == s.VIEW]
        while found := [c for c in pending if floats.values & {c.operands[0].value, c.operands[-1].value}]:
            pending = [call for call in pending if call not in found]
            for call in found:
                source, result = call.operands[0], call.operands[-1]
                self._require_plain(floats, call)
                if not (source.tensor and result.tensor and source.tensor.dtype == result.tensor.dtype):
                    raise floats.refusal(f"{call.label} changes their type")
                floats.values.update((source.value, result.value))

    def _require_unseen(self, floats: _Floats) -> None:
        """By a value's number, by its name, by the next call or by another method."""
        old, trace = self._old, self._trace
        for at, step in enumerate(trace.instructions):
            named = _named_by(step)
            if at not in floats.calls and any(floats.values.intersection(members(old.values, i)) for i in named):
                raise floats.refusal(f"instruction {at} names a tensor that holds its floats")
        for call in (call for call in trace.applications if call.instruction in floats.calls):
            ends = [operand for operand in call.operands if operand.value in floats.values and operand.content]
            if any(not _terms(operand.content) & floats.terms for operand in ends):
                raise floats.refusal(f"{call.label} finds something else in a tensor that holds its floats")
        for position, output in enumerate(trace.outputs):
            if output.value in floats.values and not _terms(output.content) & floats.terms:
                raise floats.refusal(f"output {position} is a tensor that once held its floats")
        kept = [Place(SHARED_MEM_ID, 0, self._shared_bytes), *self._state()]
        if any(place and place.overlaps(other) for place in floats.places for other in kept):
            raise floats.refusal("its floats lie in state")

    def _state(self) -> Iterable[Place]:
        trace = self._trace
        for index, value in enumerate(self._old.values):
            if isinstance(value, p.Tensor) and (value.name or value.is_initialised):
                yield from filter(None, [trace.tensors.home(index)])
        reads = [
            *(o.content for call in trace.applications for o in call.operands),
            *(o.content for o in trace.outputs),
        ]
        pending = [piece for content in (*reads, *(loop.condition for loop in trace.loops)) for piece in content or ()]
        choices: set[Choice] = set()
        while pending:
            term, offset, size = pending.pop()
            if isinstance(term, Carried) and term.loop == 0:
                yield Place(term.space, offset, offset + size)
            elif isinstance(term, Choice) and term not in choices:
                choices.add(term)
                pending += (*term.condition, *term.yes, *term.no)


def _named_by(step: p.Instruction) -> tuple[int, ...]:
    if isinstance(step, p.KernelCall | p.DelegateCall):
        return step.args
    if isinstance(step, p.Move):
        return step.source, step.destination
    return (step.condition,) if isinstance(step, p.JumpFalse) else (step.value,)
