"""From an operator's name to something that computes it."""

from __future__ import annotations

import functools
import importlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from snugfit.formats.program import Operator
from snugfit.ops.facts import SHAPE
from snugfit.ops.table import SIGNATURES
from snugfit.runtime.executor import direct
from snugfit.runtime.executor.bridge import dtype_argument
from snugfit.runtime.executor.direct import Arguments, Bind, Compute
from snugfit.runtime.executor.one_sided import TRUSTS_HEIGHT, to_the_results_height

# Importing one of these registers the reference implementations of a namespace with torch.
_PROVIDERS = {
    "quantized_decomposed": (
        "torch.ao.quantization.fx._decomposed",
        "executorch.exir.passes._quant_patterns_and_replacements",
    ),
    "cortex_m": ("executorch.backends.cortex_m.passes",),  # its operators' own module cannot be imported first
    "llama": ("executorch.extension.llm.custom_ops.custom_ops",),
}
_DISPATCH_KEYS = (
    "CPU",
    "CUDA",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)
_ELEMENTWISE_WITHOUT_THE_TAG = {"elu", "gelu", "hardtanh", "leaky_relu"}
_CONVERTERS: dict[str, Callable[[int], Any]] = {
    "ScalarType": dtype_argument,
    "MemoryFormat": lambda code: (torch.contiguous_format, torch.preserve_format)[code],
    "Layout": lambda code: (torch.strided,)[code],
}


class MissingKernelError(LookupError):
    """Its message, if any, says why."""


@dataclass(frozen=True)
class Kernel:
    """In an instruction, the `arity` arguments come first, then `out_count` outs, then the returned value."""

    arity: int
    out_count: int
    compute: Compute  # to tensors other than the outs, of whatever shape comes out
    bind: Bind | None = None  # a function that writes the outs directly, if there is one for these operands
    mutated: tuple[int, ...] = ()  # positions of the arguments that it writes
    shape_only: tuple[int, ...] = ()  # positions of those that only lend their shape, and so may be on any device
    converters: tuple[tuple[int, Callable[[int], Any]], ...] = ()
    in_place: bool = False  # `bind` is right when an out is exactly where an argument is
    is_opaque: Callable[[Arguments], bool] = lambda _: False  # may it look at data to find a shape?

    def convert(self, arguments: Arguments) -> Arguments:
        for position, converter in self.converters:
            if arguments[position] is not None:
                arguments[position] = converter(arguments[position])
        return arguments


def find_kernel(operator: Operator) -> Kernel:
    if str(operator) in direct.OWN:
        arity, compute, bind = direct.OWN[str(operator)]
        return Kernel(arity, 1, compute, bind, in_place=True)
    namespace = operator.name.partition("::")[0]
    reason = ""
    for provider in (None, *_PROVIDERS.get(namespace, ())):
        try:
            if provider:
                _import_quietly(provider)
        except Exception as error:  # other people's modules fail in their own ways
            reason = f"importing {provider} failed: {error}"
            continue
        if (kernel := _from_torch(operator)) and str(operator) in TRUSTS_HEIGHT:
            return replace(kernel, compute=to_the_results_height(str(operator), kernel.compute), bind=None)
        if kernel:
            return kernel
    raise MissingKernelError(reason)


def _import_quietly(module: str) -> None:
    """These modules log warnings about features that are not used here."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        importlib.import_module(module)
    finally:
        logging.disable(level)


def _from_torch(operator: Operator) -> Kernel | None:
    overloads = _overloads(operator.name)
    exact = overloads.get(operator.overload)
    is_aten = operator.name.startswith("aten::")
    # ATen's out variants write in place. Elsewhere the functional form is the reference, and often all there is.
    functional_name = "_".join(word for word in operator.overload.split("_") if word != "out").lower()
    functional = next((op for name, op in overloads.items() if name.lower() == functional_name), None)
    if functional not in (None, exact) and (
        exact is None or (not is_aten and _parameter_names(exact) == _parameter_names(functional))
    ):
        return _wrap_functional(functional, is_aten) if _is_implemented(functional) else None
    if exact is None or not exact._schema.is_mutable or not _is_implemented(exact):
        return None
    return _wrap_mutating(operator, exact, list(overloads.values()) if is_aten else None)


def _overloads(name: str) -> dict[str, Any]:
    namespace, _, base = name.partition("::")
    if not (namespace.isidentifier() and base.isidentifier()):
        return {}
    found = {}
    for schema in torch._C._jit_get_schemas_for_operator(name):
        packet = getattr(getattr(torch.ops, namespace), base)
        found[schema.overload_name] = getattr(packet, schema.overload_name or "default")
    return found


def _is_implemented(op: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return torch._C._dispatch_has_kernel(op.name()) and any(has_kernel(op.name(), key) for key in _DISPATCH_KEYS)


def _parameters(op: Any) -> list[Any]:
    return [parameter for parameter in op._schema.arguments if not parameter.is_out]


def _parameter_names(op: Any) -> list[str]:
    return [parameter.name for parameter in _parameters(op)]


def _common(op: Any) -> dict[str, Any]:
    parameters = list(enumerate(_parameters(op)))
    types = [(position, str(item.real_type).removeprefix("Optional[").rstrip("]")) for position, item in parameters]
    return {
        "arity": len(parameters),
        "mutated": tuple(position for position, item in parameters if item.alias_info and item.alias_info.is_write),
        "converters": tuple((position, _CONVERTERS[name]) for position, name in types if name in _CONVERTERS),
    }


def _caller(op: Any) -> Callable[..., Callable[[], Any]]:
    """A function that fixes all of the operator's arguments, given in the schema's order."""
    keywords = [parameter.name for parameter in _parameters(op) if parameter.kwarg_only]
    positional = len(_parameters(op)) - len(keywords)

    def fix(arguments: Arguments, **outs: Any) -> Callable[[], Any]:
        named = dict(zip(keywords, arguments[positional:], strict=True))
        return functools.partial(op._op, *arguments[:positional], **named, **outs)

    return fix


def _wrap_functional(op: Any, is_aten: bool) -> Kernel:
    fix = _caller(op)
    return Kernel(
        **_common(op),
        out_count=len(op._schema.returns),
        compute=lambda arguments, _: direct.as_list(fix(arguments)()),
        is_opaque=lambda _: not is_aten or torch.Tag.dynamic_output_shape in op.tags,
    )


def _wrap_mutating(operator: Operator, op: Any, aten_overloads: Sequence[Any] | None) -> Kernel:
    fix = _caller(op)
    outs = [parameter for parameter in op._schema.arguments if parameter.is_out]
    takes_list = len(outs) == 1 and isinstance(outs[0].type, torch.ListType)

    def bind(arguments: Arguments, tensors: Arguments) -> Callable[[], Any]:
        values = [tensors] if takes_list else tensors
        return fix(arguments, **{out.name: value for out, value in zip(outs, values, strict=True)})

    def compute(arguments: Arguments, tensors: Arguments) -> Arguments:
        fresh = [tensor.new_empty(0) for tensor in tensors]  # ATen gives an empty out its shape
        bind(arguments, fresh)()
        return fresh

    base = operator.name.partition("::")[2]
    tags = {tag for overload in aten_overloads or () for tag in overload.tags}
    opaque = aten_overloads is None or torch.Tag.dynamic_output_shape in tags
    better_compute, better_bind = direct.ATEN.get(str(operator), (compute, bind))
    roles = SIGNATURES[str(operator)].roles if str(operator) in SIGNATURES else ""
    return Kernel(
        **_common(op),
        out_count=len(outs),
        shape_only=tuple(position for position, role in enumerate(roles) if role == SHAPE),
        compute=better_compute or compute,
        bind=better_bind,
        in_place=torch.Tag.pointwise in tags
        or base in _ELEMENTWISE_WITHOUT_THE_TAG
        or str(operator) in direct.IN_PLACE,
        is_opaque=direct.has_mask if base in ("index", "index_put", "index_put_") else lambda _: opaque,
    )
