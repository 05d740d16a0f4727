"""The stock runtime as the judge."""

import torch
from executorch.runtime import Runtime

import snugfit


def run_stock(program, calls, data=None):
    """Outputs of each call, in order. A call is a tuple of inputs for `forward`, or (method name, inputs)."""
    loaded = Runtime.get().load_program(program, data_path=data)
    methods = {name: loaded.load_method(name) for name in loaded.method_names}
    named = [call if call and isinstance(call[0], str) else ("forward", call) for call in calls]
    return [
        [
            out.clone() if isinstance(out, torch.Tensor) else out
            for out in methods[name].execute(list(map(_restrided, inputs)))
        ]
        for name, inputs in named
    ]


def _restrided(given):
    """The runtime aborts on the strides that numpy gives an empty array."""
    return given.new_empty(given.shape) if isinstance(given, torch.Tensor) and not given.numel() else given


def bits(outputs):
    def exact(out):
        if not isinstance(out, torch.Tensor):
            return out
        return out.dtype, out.shape, out.contiguous().flatten().view(torch.uint8).numpy().tobytes()

    return [[exact(out) for out in call] for call in outputs]


def plan_and_compare(program, calls, **options):
    """Plan, and require the same bits on the stock runtime with no fallback to a more cautious plan."""
    result = snugfit.plan(program, **options)
    assert not result.warnings
    assert bits(run_stock(result.to_bytes(), calls)) == bits(run_stock(program, calls))
    return result
