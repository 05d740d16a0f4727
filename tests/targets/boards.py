"""Judge a file against a target from ExecuTorch's own reading of it, with none of snugfit's bank or pin code."""

import math
from fnmatch import fnmatchcase
from typing import NamedTuple

from executorch.exir import schema
from executorch.exir._serialize import _deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type

import snugfit


class Span(NamedTuple):
    mem_id: int
    start: int
    stop: int

    def meets(self, other):
        return self.mem_id == other.mem_id and max(self.start, other.start) < min(self.stop, other.stop)


def plans_of(file):
    return {plan.name: plan for plan in _deserialize_pte_binary(file).program.execution_plan}


def span_of(plan, index):
    """None for what is not in an arena."""
    tensor = plan.values[index].val
    if not isinstance(tensor, schema.Tensor) or not tensor.allocation_info:
        return None
    start = tensor.allocation_info.memory_offset
    nbytes = math.prod(tensor.sizes) * get_scalar_type(tensor.scalar_type).itemsize
    return Span(tensor.allocation_info.memory_id, start, start + nbytes)


def calls_in(plan, glob="*"):
    """(instruction number, the span of each argument) for each call of an operator that matches."""
    steps = enumerate(step.instr_args for step in plan.chains[0].instructions)
    return [
        (number, [span_of(plan, arg) for arg in step.args])
        for number, step in steps
        if isinstance(step, schema.KernelCall) and fnmatchcase(plan.operators[step.op_index].name, glob)
    ]


def assert_within_banks(file, target, *, shared_state=False):
    plans = plans_of(file).values()
    estimate = snugfit.estimate(file, pointer_bits=target.pointer_bits)
    allocator = sum(method.method_allocator_bytes for method in estimate.methods)
    for bank in target.banks:
        sizes = [(plan.non_const_buffer_sizes[bank.mem_id :] or [0])[0] for plan in plans]
        one_buffer = target.share_arenas or (shared_state and bank.mem_id == 2)
        needed = max(sizes) if one_buffer else sum(sizes)
        needed += allocator * (bank is target.host_bank(target.method_allocator))
        assert bank.size is None or needed <= bank.size, bank.name
    for plan in plans:
        for span in filter(None, (span_of(plan, index) for index in range(len(plan.values)))):
            assert span.stop <= plan.non_const_buffer_sizes[span.mem_id]
            bank = target.bank_with_id(span.mem_id)
            if bank and span.start < span.stop:
                assert not any(span.meets(Span(bank.mem_id, *taken)) for taken in bank.reserved)
                assert bank.alignment <= 16 or span.start % bank.alignment == 0


def assert_pins_hold(file, target):
    """Of pins on inputs, outputs and operators' results. A cond's result has no place that a file shows."""
    for pin in target.pins:
        for plan in (plan for plan in plans_of(file).values() if pin.method in (None, plan.name)):
            if pin.kind == "op":
                calls = calls_in(plan, pin.subject)
                spans = [args[-1] for nth, (_, args) in enumerate(calls) if pin.nth is None or nth in pin.nth]
            elif pin.kind in ("input", "output"):
                steps = (step.instr_args for step in plan.chains[0].instructions)
                moved = {step.move_to for step in steps if isinstance(step, schema.MoveCall)}
                ends = (plan.inputs if pin.kind == "input" else plan.outputs)[int(pin.subject) :][:1]
                spans = [span_of(plan, index) for index in ends if index not in moved]
            else:
                continue
            for span in (span for span in spans if span and span.start < span.stop):
                assert span.mem_id not in [target.bank(name).mem_id for name in pin.not_in], pin
                assert pin.bank is None or span.mem_id == target.bank(pin.bank).mem_id, pin
                assert pin.offset in (None, span.start), pin
