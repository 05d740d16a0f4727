"""A pretrained language model must generate the same tokens after its context is lowered, on the stock runtime.

    pip install transformers
    python -m benchmarks.language_context [--exported 2048] [--context 256] [--keep FOLDER]

SmolLM2-135M-Instruct is downloaded from Hugging Face and exported by ExecuTorch's recipe for phones: XNNPACK, 4-bit
weights, the custom attention and cache operators. The script exits with 1 if any logit differs in any bit.
The export takes about half an hour of CPU; --keep reuses it.
"""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

import torch
from executorch.examples.models.llama.export_llama_lib import export_llama
from executorch.extension.llm.export.config.llm_config import LlmConfig
from executorch.runtime import Runtime
from transformers import AutoModelForCausalLM, AutoTokenizer

import snugfit

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Name the three largest planets of the solar system, and describe each."
RENAMED = {
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    **{f"self_attn.{letter}_proj": f"attention.w{letter}" for letter in "qkvo"},
}
SHAPE = {"dim": 576, "hidden_dim": 1536, "n_heads": 9, "n_kv_heads": 3, "n_layers": 30, "vocab_size": 49152}


def renamed(name):
    for old, new in RENAMED.items():
        name = name.replace(old, new)
    return name


def export(path, context):
    weights = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).state_dict()
    config = LlmConfig()
    with tempfile.TemporaryDirectory() as scratch:
        config.base.params, config.base.checkpoint = f"{scratch}/params.json", f"{scratch}/weights.pth"
        Path(config.base.params).write_text(json.dumps(SHAPE | {"rope_theta": 1e5, "use_hf_rope": True}))
        torch.save({renamed(name): tensor.clone() for name, tensor in weights.items()}, config.base.checkpoint)
        config.model.use_kv_cache = config.model.use_sdpa_with_kv_cache = True
        config.quantization.qmode, config.quantization.group_size = "8da4w", 32
        config.quantization.embedding_quantize = "8,0"
        config.backend.xnnpack.enabled = config.backend.xnnpack.extended_ops = True
        config.export.max_context_length = config.export.max_seq_length = context
        config.export.output_name = str(path)
        export_llama(config)


def generate(path, prompt, count):
    """The tokens that greedy decoding gives, and the bytes of each step's logits."""
    for kernels in ("executorch.extension.llm.custom_ops.custom_ops", "executorch.kernels.quantized"):
        importlib.import_module(kernels)  # which registers them with the runtime
    program = Runtime.get().load_program(path)
    method, tokens, steps, done = program.load_method("forward"), list(prompt), [], 0
    for _ in range(count):
        (logits,) = method.execute((torch.tensor([tokens[done:]]), torch.tensor([done])))
        steps.append(logits.numpy().tobytes())
        done = len(tokens)
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :], steps


def compare(folder, exported, context, count):
    original, planned = folder / f"smollm2_{exported}.pte", folder / f"smollm2_{exported}_to_{context}.pte"
    if not original.exists():
        export(original, exported)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)).input_ids
    result = snugfit.plan(original, planned, context=context)
    expected, found = generate(original, prompt, count), generate(planned, prompt, count)
    print(repr(tokenizer.decode(found[0])))
    print(
        f"context {exported} -> {context}: RAM {result.before.ram:,} -> {result.after.ram:,}, "
        f"tokens and logits {'identical' if found == expected else 'DIFFER'}",
        *result.warnings,
    )
    return found == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exported", type=int, default=2048, help="the context of the export")
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the programs there, and reuse the export")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not compare(arguments.keep or Path(folder), arguments.exported, arguments.context, arguments.tokens))


if __name__ == "__main__":
    main()
