"""What each way forward costs the user, in a line."""

from __future__ import annotations

from snugfit.advice.result import Floor
from snugfit.advice.trials import Reached
from snugfit.footprint.limits import CONTEXT, format_shape
from snugfit.ops.facts import core_kind
from snugfit.planner.options import Options
from snugfit.sizes import format_size

_REMEDIES = {  # by what holds the most
    "XNNPACK packed weights": "quantize the weights, or have fewer",
    "XNNPACK overhead": "fewer delegates, or none for so small a model",
    "method allocator": "fewer operators, or delegate them",
    "delegate data in RAM": "a memory mode that leaves the weights in flash",
    "input": "a smaller input, or an int8 one",
    "output": "a smaller output",
    "activation": "a smaller input, narrower layers, or int8",
    "state": "a smaller or a quantized cache",
}


def cost_of(name: str, reached: Reached, before: Options) -> str:
    options, result = reached.options, reached.result
    if name == "plan" and result.after.ram >= result.before.ram and not reached.fits:
        return "saves nothing by itself"
    if name == "plan":
        return "costs nothing" if result.bit_exact else "may round differently"
    if name == "cuts":
        return _of_cuts(reached)
    if name == "restrictions":
        return f"without {' and '.join(restrictions_of(before))}"
    if name == "overlap":
        return f"it then runs only on {core_kind(options.target.cpu)} cores, such as {options.target.cpu}"
    if name == "int8-io":
        return "your code then quantizes the inputs and dequantizes the outputs"
    if name == "share-arenas":
        return "your code then gives all methods the same arenas, and runs one at a time"
    if name == "scratch-in-arena":
        return "your code then makes the temp allocator a range of an arena, which --header gives"
    if name == "max-shape":
        shapes = dict.fromkeys(format_shape(bound.shape) for bound in options.max_shapes)
        return f"inputs beyond {' and '.join(shapes)} are then refused"
    if name == "context":
        was = next((f" and not {limit.before[0]:,}" for limit in result.limits if limit.name == CONTEXT), "")
        return f"the context is then {result.context_tokens:,} tokens{was}"
    return f"the file grows from {format_size(result.before.file)} to {format_size(result.after.file)}"


def cost_of_export(floor: Floor) -> str:
    largest = floor.holders[0]
    remedy = _REMEDIES.get(largest.name) or _REMEDIES.get(largest.kind, "fewer or narrower layers")
    return f"a model that needs {floor.excess:,} bytes less: {remedy}"


def restrictions_of(options: Options) -> list[str]:
    flags = {
        "--offsets-only": options.offsets_only,
        "--no-new-operators": not options.new_operators,
        "--keep-inputs": options.keep_inputs,
        "--skip": options.skip,
    }
    return [flag for flag, is_given in flags.items() if is_given]


def _of_cuts(reached: Reached) -> str:
    result = reached.result
    added = -sum(saving.instructions for saving in result.savings if saving.name == "cut")
    costs = [f"{added:,} more instructions"] if added > 1 else ["operators run in pieces"]
    costs += [f"{result.recomputed:.0%} of the work done twice"] * (result.recomputed >= 0.005)
    costs += ["rounding may change"] * (not result.bit_exact)
    costs += ["new operators to link"] * bool(result.new_operators)
    return ", ".join(costs)
