"""A pretrained language model with a KV cache must generate the same tokens after planning, on the stock runtime.

    pip install transformers
    python -m benchmarks.language_model [--model NAME_OR_FOLDER] [--tokens N] [--keep FOLDER]

The model is downloaded from Hugging Face. The script exits with 1 if any logit differs in any bit.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from executorch.runtime import Runtime
from transformers import AutoModelForCausalLM, AutoTokenizer

import snugfit
from tests.support.export import export

PROMPT = "The three largest planets of the solar system are"
CONTEXT = 128


class Decoder(torch.nn.Module):
    """One token a call. It stands in for the library's cache, with keys and values in buffers."""

    def __init__(self, model, context=CONTEXT):
        super().__init__()
        self.model, self.context, config = model, context, model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        shape = (1, heads, context, config.hidden_size // config.num_attention_heads)
        for layer in range(config.num_hidden_layers):
            self.register_buffer(f"keys_{layer}", torch.zeros(shape))
            self.register_buffer(f"values_{layer}", torch.zeros(shape))

    def forward(self, token, position):
        mask = torch.where(torch.arange(self.context) <= position, 0.0, -1e30).view(1, 1, 1, -1)
        cache = _Cache(self, position)
        return self.model(token, attention_mask=mask, position_ids=position[None], past_key_values=cache).logits


class _Cache:
    def __init__(self, decoder, position):
        self.decoder, self.position = decoder, position

    def update(self, key, value, layer, *_, **__):
        keys, values = (getattr(self.decoder, f"{kind}_{layer}") for kind in ("keys", "values"))
        keys[:, :, self.position], values[:, :, self.position] = key, value
        return keys, values


def generate(path, prompt, count):
    """The tokens that greedy decoding gives, and the bytes of each step's logits."""
    program = Runtime.get().load_program(path)
    method, tokens, steps = program.load_method("forward"), list(prompt), []
    for position in range(len(prompt) + count - 1):
        (logits,) = method.execute((torch.tensor([[tokens[position]]]), torch.tensor([position])))
        steps.append(logits.numpy().tobytes())
        if position + 1 == len(tokens):
            tokens.append(int(logits.argmax()))
    return tokens, steps


def compare(name, count, folder):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()
    prompt, original, planned = tokenizer(PROMPT).input_ids, folder / "original.pte", folder / "planned.pte"
    eager = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)[0].tolist()
    if not original.exists():
        original.write_bytes(export(Decoder(model), (torch.tensor([[0]]), torch.tensor([0]))))
    expected = generate(original, prompt, count)
    print(f"original: {tokenizer.decode(expected[0])!r}; as in PyTorch: {expected[0][: len(eager)] == eager}")
    same = True
    for growth in ("10%", "100%"):
        result = snugfit.plan(original, planned, max_file_growth=growth)
        identical = generate(planned, prompt, count) == expected
        same &= identical and not result.warnings
        before, after = result.before, result.after
        print(
            f"file growth up to {growth}: RAM {before.ram:,} -> {after.ram:,}, file {before.file:,} -> {after.file:,}, "
            f"tokens and logits {'identical' if identical else 'DIFFER'}",
            *result.warnings,
        )
    return same


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the programs there, and reuse the export")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not compare(arguments.model, arguments.tokens, arguments.keep or Path(folder)))


if __name__ == "__main__":
    main()
