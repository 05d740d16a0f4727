"""Export a Hugging Face language model with the library's own static cache."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from transformers import GenerationConfig
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache


def export_with_static_cache(model, context, prefill=1, *, delegated=False):
    """`forward(tokens, positions)` takes up to `prefill` tokens."""
    cache = {"batch_size": 1, "max_cache_len": context}
    model.generation_config = GenerationConfig(use_cache=True, cache_implementation="static", cache_config=cache)
    count = min(prefill, 3)
    example = {"input_ids": torch.zeros(1, count, dtype=torch.long), "cache_position": torch.arange(count)}
    shapes = None
    if prefill > 1:
        length = torch.export.Dim("length", max=prefill)
        shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
    with torch.no_grad():
        module = TorchExportableModuleWithStaticCache(model)
        exported = torch.export.export(module, (), example, dynamic_shapes=shapes, strict=True)
    lowered = to_edge_transform_and_lower(
        exported,
        partitioner=[XnnpackPartitioner()] if delegated else None,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
        constant_methods={"get_max_seq_len": context},
    )
    return lowered.to_executorch().buffer
