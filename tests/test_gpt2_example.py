import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax
from tokenizers import Tokenizer, models, pre_tokenizers

import gradix as gx
import gradix_nn as nnx

EXAMPLE = Path(__file__).parents[1] / "examples" / "gpt2.py"
WIDTH, HEADS, LAYERS, WORDS, POSITIONS = 8, 2, 2, 23, 12
PROMPT = np.array([3, 17, 5], np.int32)


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture(scope="module")
def weights():
    norms = dict.fromkeys(["ln_1", "ln_2"], (WIDTH,))
    products = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    block = norms | {name: (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in products.items()}
    layers = {f"h.{index}.{name}": shape for index in range(LAYERS) for name, shape in block.items()} | {
        "ln_f": (WIDTH,)
    }
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.1 if "bias" in name else 0.7, shape).astype("f") for name, shape in shapes.items()}


@pytest.fixture(scope="module")
def folder(weights, tmp_path_factory):
    """A tiny model, in the files that the Hub has."""
    folder = tmp_path_factory.mktemp("gpt2")
    config = dict(vocab_size=WORDS, n_positions=POSITIONS, n_embd=WIDTH, n_head=HEADS, n_layer=LAYERS)
    config |= dict(layer_norm_epsilon=1e-5, eos_token_id=0, model_type="gpt2", activation_function="gelu_new")
    (folder / "config.json").write_text(json.dumps(config))
    save_file({f"transformer.{name}": x for name, x in weights.items()}, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def reference_logits(weights, tokens):
    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    linear = lambda name, x: x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
    x = weights["wte.weight"][tokens].astype(np.float64) + weights["wpe.weight"][: len(tokens)]
    for block in map("h.{}".format, range(LAYERS)):
        projected = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
        query, key, value = projected.reshape(len(x), 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(len(x)), query @ key.mT / np.sqrt(WIDTH / HEADS), -np.inf)
        x = x + linear(f"{block}.attn.c_proj", np.hstack(softmax(scores, -1) @ value))
        y = linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
        x = x + linear(f"{block}.mlp.c_proj", y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2)
    return norm("ln_f", x) @ weights["wte.weight"].T


def test_logits_with_and_without_the_cache_match_numpy(example, folder, weights):
    model, tokens = example.load_model(folder), np.array([*PROMPT, 9, 1], np.int32)
    cache, call = example.KeyValueCache(model.config, 7), nnx.jit(lambda model, *inputs: model(*inputs))
    cached = np.vstack([call(model, piece, cache) for piece in np.split(tokens, [3, 4])])
    for logits in (call(model, tokens), cached):
        np.testing.assert_allclose(logits, reference_logits(weights, tokens), atol=1e-4)


def test_generation_follows_the_likeliest_tokens(example, folder, weights):
    model = example.load_model(folder)
    for temperature, choices in [(0.0, 1), (5.0, 3)]:
        new = np.asarray(example.generate(model, PROMPT, gx.random.key(0), 9, temperature, 3))
        logits = reference_logits(weights, [*PROMPT, *new[:-1]])[len(PROMPT) - 1 :]
        ranks = (logits > logits[range(9), new][:, None]).sum(1)
        assert ranks.max() == choices - 1


def test_the_command_prints_text_and_explains_a_prompt_that_is_too_long(example, folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpt2.py", "w3 w17 w5", "--model", str(folder), "--tokens", "2"])
    example.main()
    assert capsys.readouterr().out.startswith("w3 w17 w5w")
    sys.argv[-1] = "10"
    with pytest.raises(SystemExit, match="3 \\+ 10 tokens exceed the model's 12 positions"):
        example.main()
