"""The variant of a program that runs on a random mesh, with random shardings for its inputs and some of its values."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import gradix as gx
from gradix import lax
from gradix.sharding import Mesh, PartitionSpec
from gradix.testing.generator import generate
from gradix.testing.program import Function, Program, Shape, Statement, Value
from gradix.testing.variants import Wrapper, all_values

Spec = tuple[tuple[str, ...], ...]

AXIS_NAMES = ("a", "b", "c")
MAX_DEVICES = 64


def on_mesh(f: Callable[..., Any], sizes: Shape, specs: Sequence[Spec], *inputs: Any, jit: bool) -> Any:
    """Calls `f` on inputs that are sharded over CPU devices, and brings its results back to one."""
    with gx.config.override("platforms", "cpu"), gx.config.override("num_cpu_devices", math.prod(sizes)):
        mesh = Mesh(np.array(gx.devices()).reshape(sizes), AXIS_NAMES[: len(sizes)])
        with gx.set_mesh(mesh):
            placed = [gx.device_put(x, PartitionSpec(*spec)) for x, spec in zip(inputs, specs, strict=True)]
            return gx.device_get((gx.jit(f) if jit else f)(*placed))


def constrained(x: Any, spec: Spec) -> Any:
    return lax.with_sharding_constraint(x, PartitionSpec(*spec))


UNSHARDED = {"on_mesh": lambda f, sizes, specs, *inputs, jit: f(*inputs), "constrained": lambda x, spec: x}


@functools.lru_cache(1)
def _mesh_sizes(seed: int) -> Shape:
    """Divisors of the program's own sizes. They come from the seed, so that they stay while the program shrinks."""
    rng, sizes = random.Random(seed), [size for value in all_values(generate(seed)) for size in value.shape if size > 1]
    mesh: list[int] = []
    for _ in range(rng.choice([1, 2, 2, 3])):
        size, room = rng.choice(sizes or [2]), MAX_DEVICES // math.prod(mesh)
        mesh.append(rng.choice([divisor for divisor in range(2, room + 1) if not size % divisor][:3] or [1]))
    return tuple(mesh)


def _spec(rng: random.Random, mesh: Shape, shape: Shape) -> Spec:
    left = list(shape)
    spec: list[tuple[str, ...]] = [()] * len(shape)
    for name, size in rng.sample(list(zip(AXIS_NAMES, mesh)), len(mesh)):
        fitting = [dimension for dimension, extent in enumerate(left) if not extent % size]
        if fitting and rng.random() < 0.8:
            dimension = rng.choice(fitting)
            left[dimension] //= size
            spec[dimension] += (name,)
    return tuple(spec)


def sharded(program: Program | None, *, jit: bool = True) -> Program | None:
    if program is None or not program.inputs:
        return None
    mesh, inputs = _mesh_sizes(program.seed), tuple(program.inputs)

    def chance(value: Value) -> random.Random:
        return random.Random(f"{program.seed} {value}")

    def with_constraints(function: Function) -> Function:
        return replace(function, body=tuple(map(perhaps_constrained, function.body)))

    def perhaps_constrained(statement: Statement) -> Statement:
        value, expression = statement.targets, statement.expression
        if isinstance(value, Value) and (rng := chance(value)).random() < 0.2:
            expression = f"constrained({expression}, {_spec(rng, mesh, value.shape)})"
        return replace(statement, expression=expression, functions=tuple(map(with_constraints, statement.functions)))

    wrapper = Wrapper(replace(program, body=with_constraints(program.function).body), inputs, program.outputs)
    specs = tuple(_spec(chance(x), mesh, x.shape) for x in inputs)
    targets = tuple(replace(x, number=next(wrapper.numbers)) for x in program.outputs)
    return wrapper.wrap(targets, f"on_mesh({wrapper.f}, {mesh}, {specs}, *{inputs}, jit={jit})", inputs, 1)
