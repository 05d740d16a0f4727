"""Export the tiny language models in `programs/`: `python -m tests.context.make_programs [NAME...]`.

Each has seeded weights and a context of 24. The `hf_` ones need `transformers`.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch

FOLDER = Path(__file__).parent / "programs"
CONTEXT, PREFILL = 24, 12
SHAPE = {"dim": 32, "hidden_dim": 32, "n_heads": 4, "n_kv_heads": 2, "n_layers": 1, "vocab_size": 24}


def llama(path, *, custom=False, quantized=False, dynamic=True, delegated=False, window=None):
    from executorch.examples.models.llama.export_llama_lib import export_llama
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs
    from executorch.extension.llm.export.config.llm_config import LlmConfig

    config = LlmConfig()
    with tempfile.TemporaryDirectory() as scratch:
        config.base.params, config.base.checkpoint = f"{scratch}/params.json", f"{scratch}/weights.pth"
        Path(config.base.params).write_text(json.dumps(SHAPE))
        torch.save(construct_transformer(ModelArgs(**SHAPE)).state_dict(), config.base.checkpoint)
        config.model.use_kv_cache, config.model.use_sdpa_with_kv_cache = True, custom
        config.model.quantize_kv_cache, config.model.enable_dynamic_shape = quantized, dynamic
        config.model.local_global_attention = window and [window]
        config.backend.xnnpack.enabled = config.backend.xnnpack.extended_ops = delegated
        config.export.max_context_length, config.export.max_seq_length = CONTEXT, PREFILL
        config.export.output_name = str(path)
        export_llama(config)


def hugging_face(path, *, dynamic=False, delegated=False, attention="sdpa"):
    from transformers import LlamaConfig, LlamaForCausalLM

    from benchmarks.static_cache import export_with_static_cache

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=24, attn_implementation=attention)
    model = LlamaForCausalLM(config).eval()
    path.write_bytes(export_with_static_cache(model, CONTEXT, PREFILL if dynamic else 1, delegated=delegated))


def stand_in(path):
    from transformers import LlamaConfig, LlamaForCausalLM

    from benchmarks.language_model import Decoder
    from tests.support.export import export

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=24, attn_implementation="eager"))
    path.write_bytes(export(Decoder(model.eval(), CONTEXT), (torch.tensor([[0]]), torch.tensor([0]))))


FORMS = {
    "llama": (llama, {}),
    "llama_static": (llama, {"dynamic": False}),
    "llama_xnnpack": (llama, {"delegated": True}),
    "llama_static_xnnpack": (llama, {"dynamic": False, "delegated": True}),
    "llama_custom_int8": (llama, {"custom": True, "quantized": True}),
    "llama_custom_static": (llama, {"custom": True, "dynamic": False}),
    "llama_int8": (llama, {"quantized": True}),
    "llama_custom_xnnpack": (llama, {"custom": True, "delegated": True}),
    "llama_ring": (llama, {"custom": True, "window": PREFILL}),
    "hf_static": (hugging_face, {}),
    "hf_dynamic_xnnpack": (hugging_face, {"dynamic": True, "delegated": True}),
    "hf_buffers": (stand_in, {}),
    "hf_static_xnnpack": (hugging_face, {"delegated": True, "attention": "eager"}),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or FORMS:
        torch.manual_seed(0)
        make, options = FORMS[name]
        make(FOLDER / f"{name}.pte", **options)
