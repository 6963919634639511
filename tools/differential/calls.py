"""Turns the templates of `tables.py` into calls.

A template is the text of a function's arguments. Parts after a semicolon are optional, `<a|b>` is a choice, and `$kind`
is an array of one of the `DTYPES`, or `$same` as the last one. Its shape is the call's own, which may be 0-d or empty,
unless one follows: `[~]` broadcasts with the call's, and `[n,m]` names sizes. The first choices make the typical call.
"""

from __future__ import annotations

import random
import re
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

FLOATS = ["float32", "float32", "float32", "bfloat16", "float16"]
INTEGERS = ["int32", "int32", "int8", "uint8", "int16", "uint32"]
DTYPES = {
    "any": [*FLOATS, *INTEGERS[1:], "bool", "complex64", "complex64"],
    "real": [*FLOATS, *INTEGERS[1:], "bool"],
    "inexact": [*FLOATS, "complex64", "complex64"],
    "float": FLOATS,
    "int": INTEGERS,
    "bits": [*INTEGERS, "bool"],
    "bool": ["bool"],
    "byte": ["uint8"],
    "complex": ["complex64"],
    # The rest are always finite.
    "tame": ["float32", "float32", "float32", "int32", "complex64"],
    "plain": ["float32", "float32", "float32", "int32"],
    "positive": ["float32", "float32", "float32", "int32"],
    "sorted": ["float32", "float32", "int32"],
    "unit": ["float32"],
    "definite": ["float32", "float32", "complex64"],
    "index": ["int32", "int32", "int8", "uint8"],
    "count": ["int32", "int32", "uint8"],
}
WIDER = {"float32": "float64", "int32": "int64", "uint32": "uint64", "complex64": "complex128"}
WITH_SPECIAL_VALUES = ("any", "real", "inexact", "float", "complex")
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5]
SHAPES = [(3, 4), (3, 4), (3, 4), (5,), (5,), (2, 3, 4), (1, 3), (), (0,), (3, 0)]
SCALARS = {"f": [1.5, -2.0, 0.0], "i": [2, -3, 0], "u": [3], "b": [True], "c": [1 - 2j]}
SMALL = {"n": 4, "m": 4, "k": 4, "v": 16}
LARGE = {"n": 256, "m": 256, "k": 16, "v": 65536}


@dataclass
class Call:
    function: str  # Such as "jnp.linalg.solve".
    arguments: str = ""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    jit: bool = False

    @property
    def text(self) -> str:
        return f"{self.function}({self.arguments})"

    def __str__(self) -> str:
        types = "".join(f" {name}:{x.dtype}{list(x.shape)}" for name, x in self.arrays.items())
        return "jit " * self.jit + self.text + types


def elements(rng: np.random.Generator, kind: str, dtype: np.dtype, shape: tuple[int, ...], special: bool) -> np.ndarray:
    def reals() -> np.ndarray:
        x = rng.normal(0, 2, shape)
        return np.where(rng.random(shape) < 0.5, rng.choice(SPECIAL_VALUES, shape), x) if special else np.asarray(x)

    if dtype.kind == "b":
        x = rng.random(shape) < 0.6
    elif kind in ("index", "count"):
        x = rng.integers(-2 if kind == "index" and dtype.kind == "i" else 0, 5 if kind == "index" else 3, shape)
    elif dtype.kind in "iu":
        x = rng.integers(1 if kind == "positive" else 0 if dtype.kind == "u" else -6, 9, shape)
    elif kind in ("positive", "unit"):
        x = rng.uniform(0.05, 0.95 if kind == "unit" else 6, shape)
    else:
        x = reals().astype(dtype)
        if dtype.kind == "c":
            x.imag = reals()
    if kind == "definite":
        x = x @ x.conj().swapaxes(-1, -2) + 4 * np.eye(shape[-1])
    return np.asarray(np.sort(x) if kind == "sorted" else x).astype(dtype)


class Draw:
    """One call in the making. With `sizes` it is the typical call at those sizes."""

    def __init__(self, function: str, seed: int, sizes: dict[str, int] | None = None, x64: bool = False) -> None:
        self.call, self.typical, self.x64 = Call(function), sizes is not None, x64
        self.random = random.Random(f"{function} {seed}")
        self.sizes = sizes or {name: self.choose([3, 4, 2, 3, 4, 5, 1, 3, 4, 0]) for name in SMALL}
        self.shape = (self.sizes["n"], self.sizes["m"]) if sizes else self.choose(SHAPES)
        self.special = self.chance(0.4)
        self.kind, self.dtype = "any", "float32"

    def choose(self, options):
        return options[0] if self.typical else self.random.choice(options)

    def chance(self, probability: float) -> bool:
        return not self.typical and self.random.random() < probability

    def fill(self, template: str) -> Call:
        required, *optional = template.split("; ")
        text = ", ".join([required, *[part for part in optional if self.chance(0.4)]])
        text = re.sub(r"<((?:->|[^<>])*)>", lambda found: self.choose(found[1].split("|")), text)
        text = re.sub(r"\$(\w+)(?:\[(.*?)\])?", lambda found: self.array(*found.groups()), text)
        self.call.arguments = re.sub(r"#(\w)", lambda found: str(self.sizes[found[1]]), text)
        self.call.jit = self.chance(0.25)
        return self.call

    def array(self, kind: str, sizes: str | None) -> str:
        if kind != "same":
            self.kind, self.dtype = kind, self.choose(DTYPES[kind])
            if self.x64 and self.chance(0.5):
                self.dtype = WIDER.get(self.dtype, self.dtype)
        dtype = np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))
        if sizes is None:
            shape = self.shape
        elif sizes == "~":
            shape = self.choose([self.shape, self.shape, self.shape[1:], (*self.shape[:-1], 1), ()])
        else:
            shape = tuple(self.sizes[size] if size in self.sizes else int(size) for size in sizes.split(",") if size)
        if not shape and self.kind in WITH_SPECIAL_VALUES and self.chance(0.6):
            return repr(self.choose(SCALARS.get(dtype.kind, SCALARS["f"])))
        rng, name = np.random.default_rng(self.random.getrandbits(32)), f"x{len(self.call.arrays)}"
        special = self.special and self.kind in WITH_SPECIAL_VALUES
        self.call.arrays[name] = elements(rng, self.kind, dtype, shape, special)
        return name
