"""The random program of a seed."""

from __future__ import annotations

import contextlib
import random

from gradix.testing.program import Program
from gradix.testing.recipes import contractions, control, elementwise, movement
from gradix.testing.scope import Scope, Theme, Unsuitable

TINY = (1, 2, 2, 3, 3, 4, 5)
VECTOR_EDGES = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
TILE_EDGES = (96, 127, 128, 129, 255, 256, 257, 300, 513, 1025)
THREADED = (50_021, 65_536, 70_001)
MAX_OUTPUTS = 6


def _sizes(rng: random.Random) -> tuple[list[int], int]:
    """The sizes of a program's axes, and the most elements that one of its statements may produce."""
    sizes = [rng.choice(TINY), rng.choice(TINY), rng.choice(VECTOR_EDGES)]
    extra, max_elements = rng.choices(
        [(TINY, 2_000), (VECTOR_EDGES, 10_000), (TILE_EDGES, 150_000), (THREADED, 300_000), ((0,), 2_000)],
        [25, 38, 22, 8, 7],
    )[0]
    return sizes + [rng.choice(extra)] * (3 if max_elements > 100_000 else 1), max_elements


def _dtypes(rng: random.Random, x64: bool, differentiable: bool) -> list[str]:
    """A program's dtypes, each as often as it should be chosen."""
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)[: 3 + x64]]
    real, complex_ = ("float64", "complex128") if x64 else ("float32", "complex64")
    dtypes = ["bool", "int32", rng.choice(integers), *[real] * 4, *[complex_] * (rng.random() < 0.15)]
    if differentiable:
        return dtypes + [real] * 5
    return dtypes + rng.choices(integers, k=3) + [rng.choice(["float16", "bfloat16", "float32"])] * 4


def generate(seed: int, *, short: bool = False) -> Program:
    """The program of a seed, which is well conditioned by construction: see `Value`.

    A `short` one draws on the same recipes, sizes and dtypes, but applies only a few in each function.
    """
    rng = random.Random(seed)
    x64, differentiable = rng.random() < 0.55, rng.random() < 0.65
    sizes, max_elements = _sizes(rng)
    # Each program leaves out some recipes and favours others, which reaches combinations that an even mix would not.
    recipes = elementwise.RECIPES | movement.RECIPES | contractions.RECIPES | control.RECIPES
    weights = {recipe: weight * rng.choice([0, 1, 1, 3]) for recipe, weight in recipes.items()}
    weights[elementwise.arithmetic] += 10
    max_trips = rng.choice([100, 300, 600] if differentiable else [100, 600, 2500])
    dtypes = _dtypes(rng, x64, differentiable)
    scope = Scope(Theme(rng, x64, differentiable, dtypes, sizes, max_elements, max_trips, weights, short))

    scope.grow(rng.randint(0, 1) if short else rng.randint(1, 5))
    if rng.random() < 0.35:
        with contextlib.suppress(Unsuitable):
            control.vmap(scope)
    scope.grow(rng.randint(1, 3) if short else rng.randint(3, 9))
    while not scope.unused():
        scope.grow(1)
    # A value that is both returned and used again must be stored as well as fused.
    outputs = dict.fromkeys([*scope.unused()[:MAX_OUTPUTS], *rng.sample(scope.local, rng.randint(0, 1))])
    return Program(seed, x64, differentiable, scope.theme.steps, tuple(scope.body), tuple(outputs)).pruned()
