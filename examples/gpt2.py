"""Continues a text with a pretrained GPT-2 model from the Hugging Face Hub or from a folder.

The prompt goes through the model in one pass, which fills a cache of attention keys and values. Each new token then
costs one step over the cache, and all steps together are one compiled loop.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

import gradix as gx
import gradix.numpy as gnp
import gradix_nn as nnx

MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


class Config(NamedTuple):
    """The entries of config.json that matter here. Attributes below are named like the published weights, too."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_head: int
    n_layer: int
    layer_norm_epsilon: float
    eos_token_id: int


class Memory(nnx.Module):
    """One layer's keys and values for up to `capacity` tokens."""

    def __init__(self, config: Config, capacity: int) -> None:
        shape = capacity, config.n_head, config.n_embd // config.n_head
        self.keys, self.values = nnx.Cache(gnp.zeros(shape)), nnx.Cache(gnp.zeros(shape))

    def write(self, keys: gx.Array, values: gx.Array, start: gx.Array) -> tuple[gx.Array, gx.Array]:
        self.keys[...] = gx.lax.dynamic_update_slice_in_dim(self.keys[...], keys, start, 0)
        self.values[...] = gx.lax.dynamic_update_slice_in_dim(self.values[...], values, start, 0)
        return self.keys[...], self.values[...]


class Attention(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.c_attn = nnx.Linear(config.n_embd, 3 * config.n_embd, rngs=rngs)
        self.c_proj = nnx.Linear(config.n_embd, config.n_embd, rngs=rngs)
        self.heads = config.n_head

    def __call__(self, x: gx.Array, memory: Memory | None, start: gx.Array) -> gx.Array:
        query, key, value = (part.reshape(len(x), self.heads, -1) for part in gnp.split(self.c_attn(x), 3, axis=-1))
        if memory is None:
            heads = nnx.dot_product_attention(query, key, value, is_causal=True)
        else:
            key, value = memory.write(key, value, start)
            is_visible = gnp.arange(len(key)) <= start + gnp.arange(len(x))[:, None]
            heads = nnx.dot_product_attention(query, key, value, mask=is_visible[None])
        return self.c_proj(heads.reshape(x.shape))


class Perceptron(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.c_fc = nnx.Linear(config.n_embd, 4 * config.n_embd, rngs=rngs)
        self.c_proj = nnx.Linear(4 * config.n_embd, config.n_embd, rngs=rngs)

    def __call__(self, x: gx.Array) -> gx.Array:
        return self.c_proj(nnx.gelu(self.c_fc(x)))


class Block(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.ln_1 = nnx.LayerNorm(config.n_embd, epsilon=config.layer_norm_epsilon, rngs=rngs)
        self.ln_2 = nnx.LayerNorm(config.n_embd, epsilon=config.layer_norm_epsilon, rngs=rngs)
        self.attn, self.mlp = Attention(config, rngs), Perceptron(config, rngs)

    def __call__(self, x: gx.Array, memory: Memory | None, start: gx.Array) -> gx.Array:
        x = x + self.attn(self.ln_1(x), memory, start)
        return x + self.mlp(self.ln_2(x))


class KeyValueCache(nnx.Module):
    def __init__(self, config: Config, capacity: int) -> None:
        self.layers = nnx.List([Memory(config, capacity) for _ in range(config.n_layer)])
        self.length = nnx.Cache(gnp.int32(0))


class GPT2(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.wte = nnx.Embed(config.vocab_size, config.n_embd, rngs=rngs)
        self.wpe = nnx.Embed(config.n_positions, config.n_embd, rngs=rngs)
        self.h = nnx.List([Block(config, rngs) for _ in range(config.n_layer)])
        self.ln_f = nnx.LayerNorm(config.n_embd, epsilon=config.layer_norm_epsilon, rngs=rngs)
        self.config = config

    def __call__(self, tokens: gx.Array, cache: KeyValueCache | None = None) -> gx.Array:
        """The logits [length, vocabulary] of the token after each of `tokens`, which follow those in the cache."""
        return self.wte.attend(self.features(tokens, cache))

    def features(self, tokens: gx.Array, cache: KeyValueCache | None) -> gx.Array:
        start = 0 if cache is None else cache.length[...]
        x = self.wte(tokens) + self.wpe(start + gnp.arange(len(tokens)))
        for index, block in enumerate(self.h):
            x = block(x, None if cache is None else cache.layers[index], start)
        if cache is not None:
            cache.length[...] += len(tokens)
        return self.ln_f(x)


def fetch(name: str) -> Path:
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))


def load_tokenizer(folder: Path) -> CompiledTokenizer:
    return Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8")).compile()


def load_model(folder: Path) -> GPT2:
    settings = json.loads((folder / "config.json").read_bytes())
    if (settings.get("model_type"), settings.get("activation_function")) != ("gpt2", "gelu_new"):
        raise ValueError("its config.json is not that of a GPT-2 model with the activation gelu_new")
    config = Config(*(settings[name] for name in Config._fields))
    weights = {name.removeprefix("transformer."): x for name, x in load_file(folder / "model.safetensors").items()}
    graph, state = nnx.split(nnx.eval_shape(lambda: GPT2(config, nnx.Rngs(0))))  # Shapes only: no weights are drawn.
    for (*owner, role), variable in nnx.to_flat_state(state):
        name = ".".join(map(str, [*owner, "bias" if role == "bias" else "weight"]))
        if name not in weights or weights[name].shape != variable.shape:
            raise ValueError(f"its model.safetensors has no {name} of shape {variable.shape}")
        variable.set_value(gnp.asarray(weights.pop(name), gnp.float32))
    return nnx.merge(graph, state)


@nnx.jit(static_argnames=["count", "temperature", "top_k"])
def generate(
    model: GPT2, prompt: gx.Array, key: gx.Array, count: int, temperature: float = 0.0, top_k: int = 40
) -> gx.Array:
    """The next `count` tokens, each drawn from the `top_k` likeliest. At temperature 0 it is the likeliest."""
    if len(prompt) + count > model.config.n_positions:
        raise ValueError(f"{len(prompt)} + {count} tokens exceed the model's {model.config.n_positions} positions")

    def next_token(model: GPT2, cache: KeyValueCache, tokens: gx.Array, key: gx.Array) -> gx.Array:
        logits = model.wte.attend(model.features(tokens, cache)[-1:])
        if temperature == 0:
            return logits.argmax(-1)
        best, candidates = gx.lax.top_k(logits[0], min(top_k, model.config.vocab_size))
        return candidates[gx.random.categorical(key, best / temperature, shape=(1,))]

    @nnx.scan(in_axes=(None, nnx.Carry, 0), out_axes=(nnx.Carry, 0))
    def continuation(model: GPT2, carry: tuple[KeyValueCache, gx.Array], key: gx.Array) -> tuple:
        token = next_token(model, *carry, key)
        return (carry[0], token), token[0]

    cache, keys = KeyValueCache(model.config, len(prompt) + count), gx.random.split(key, count)
    first = next_token(model, cache, prompt, keys[0])
    return gnp.concatenate([first, continuation(model, (cache, first), keys[1:])[1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The history of the compiler begins", help="default: %(default)s")
    parser.add_argument("--model", default=MODEL, help="a name on the Hub or a folder; default: %(default)s")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate; default: %(default)s")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0 or not 0 <= options.seed < 2**31:
        parser.error("--tokens must be at least 1, --temperature at least 0, and --seed from 0 to 2**31 - 1")

    try:
        folder = fetch(options.model)
        model, tokenizer = load_model(folder), load_tokenizer(folder)
        end = model.config.eos_token_id
        prompt, key = gnp.asarray(tokenizer.encode(options.prompt).ids or [end]), gx.random.key(options.seed)
        start = time.perf_counter()
        tokens = generate(model, prompt, key, options.tokens, options.temperature).tolist()
        seconds = time.perf_counter() - start
    except (OSError, KeyError, SafetensorError, ValueError) as error:
        sys.exit(f"Cannot use {options.model}: {error}")
    print(options.prompt + tokenizer.decode(tokens[: [*tokens, end].index(end)]))
    print(f"{len(tokens)} tokens in {seconds:.1f} s, with compilation.", file=sys.stderr)


if __name__ == "__main__":
    main()
