"""Times greedy generation by examples/gpt2.py beside Flax and PyTorch, and checks that they agree.

    python benchmarks/gpt2.py --flax-python FLAX --torch-python TORCH

FLAX is a Python with benchmarks/peer-requirements.txt, huggingface_hub, safetensors and tokenizers. It runs the same
example, with JAX and Flax under gradix's names. TORCH has torch and transformers. Either may be left out. Every side
runs in float32 on the CPU, in its own process. The rate counts new tokens, and its time includes reading the prompt.
"""

import argparse
import importlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "gpt2.py"
PROMPT = "In a shocking finding, scientists discovered that a compiler written in Python can"
TOLERANCE = 1e-3

Setup = tuple[np.ndarray, Callable[[], np.ndarray]]  # The prompt's logits, and a function that generates.


def with_gradix(folder: Path, prompt: np.ndarray, count: int) -> Setup:
    example = runpy.run_path(str(EXAMPLE))
    model, key = example["load_model"](folder), example["gx"].random.key(0)
    logits = example["nnx"].jit(lambda model, tokens: model(tokens))(model, prompt)
    return np.asarray(logits), lambda: np.asarray(example["generate"](model, prompt, key, count))


def with_flax(folder: Path, prompt: np.ndarray, count: int) -> Setup:
    for ours, theirs in {"gradix": "jax", "gradix.numpy": "jax.numpy", "gradix_nn": "flax.nnx"}.items():
        sys.modules[ours] = importlib.import_module(theirs)
    return with_gradix(folder, prompt, count)


def with_torch(folder: Path, prompt: np.ndarray, count: int) -> Setup:
    import torch
    from transformers import GPT2LMHeadModel

    torch.set_grad_enabled(False)
    model, tokens = GPT2LMHeadModel.from_pretrained(folder).eval(), torch.tensor(prompt[None]).long()
    options = dict(max_new_tokens=count, do_sample=False, eos_token_id=None, attention_mask=torch.ones_like(tokens))
    return model(tokens).logits[0].numpy(), lambda: model.generate(tokens, **options)[0, len(prompt) :].numpy()


SIDES = {"gradix": with_gradix, "Flax": with_flax, "PyTorch": with_torch}


def measure(side: str, folder: str, prompt: str, count: str, repeats: str, output: str) -> None:
    logits, generate = SIDES[side](Path(folder), np.array(json.loads(prompt), np.int32), int(count))
    seconds = []
    for _ in range(1 + int(repeats)):
        start = time.perf_counter()
        tokens = generate()
        seconds.append(time.perf_counter() - start)
    np.savez(output, logits=logits, tokens=tokens, first=seconds[0], best=min(seconds[1:]))


def run_side(python: str, side: str, *arguments: object) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        output, env = Path(scratch, "result.npz"), os.environ | {"GRADIX_CACHE_DIR": scratch, "JAX_PLATFORMS": "cpu"}
        subprocess.run([python, __file__, "--measure", side, *map(str, arguments), output], check=True, env=env)
        with np.load(output) as result:
            return dict(result)


def main() -> None:
    example = runpy.run_path(str(EXAMPLE))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flax-python", metavar="FLAX")
    parser.add_argument("--torch-python", metavar="TORCH")
    parser.add_argument("--model", default=example["MODEL"], help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=128, help="default: %(default)s")
    parser.add_argument("--repeats", type=int, default=3, help="the best counts; default: %(default)s")
    options = parser.parse_args()
    if min(options.tokens, options.repeats) < 1:
        parser.error("--tokens and --repeats must be at least 1")

    pythons = {"gradix": sys.executable, "Flax": options.flax_python, "PyTorch": options.torch_python}
    folder = example["fetch"](options.model)
    prompt = json.dumps(example["load_tokenizer"](folder).encode(PROMPT).ids)
    arguments = folder, prompt, options.tokens, options.repeats
    results = {side: run_side(python, side, *arguments) for side, python in pythons.items() if python}
    ours = results["gradix"]
    errors = {side: np.abs(result["logits"] - ours["logits"]).max() for side, result in results.items()}
    print(f"{'':8}  tokens/s  first call  logits differ by  same tokens")
    for side, result in results.items():
        rate, is_same = options.tokens / result["best"], np.array_equal(result["tokens"], ours["tokens"])
        print(
            f"{side:8}  {rate:8.1f}  {result['first']:8.1f} s  {errors[side]:16.1e}  {'yes' if is_same else 'no':>11}"
        )
    if not all(error <= TOLERANCE for error in errors.values()):
        sys.exit(f"The logits differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
