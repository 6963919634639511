"""Runs scalar code over arrays, legalised and compiled, without the rest of the compiler."""

import functools
import os
from unittest import mock

import numpy as np
import pytest

from gradix._compiler.builder import Builder
from gradix._compiler.legalise import legalise
from gradix._ir.types import ArrayType
from gradix.backend.kernel import Address, Buffer, Kernel
from gradix_cpu.backend import CpuBackend

INDEX = np.dtype(np.int32)


@functools.cache
def backend(target):
    """`target` is a value of GRADIX_CPU_TARGET, or "host" to leave that as it is."""
    with mock.patch.dict(os.environ, {} if target == "host" else {"GRADIX_CPU_TARGET": target}):
        made = CpuBackend()
    if not made.target.runs_here:
        pytest.skip(f"This machine cannot run {target} code.")
    return made


def at(index):
    return Address(((index, 1),), 0)


def run_kernel(builder, arguments, results, arrays, target="host"):
    kernel = legalise(Kernel("test", arguments, results, builder.body))
    types = [ArrayType((result.size,), result.dtype) for result in results]
    return backend(target).load(backend(target).compile(kernel), types).run([*map(np.ascontiguousarray, arrays)])


def map_elements(function, *arrays, target="host", lanes=True):
    """`function(builder, *values)` returns a list of values; the result has an array for each."""
    builder, size = Builder(), arrays[0].size
    arguments = [Buffer(array.dtype, size) for array in arrays]
    loop = builder.lanes if lanes else builder.loop
    with loop(builder.constant(0, INDEX), builder.constant(size, INDEX)) as index:
        values = function(builder, *[builder.load(argument, at(index)) for argument in arguments])
        results = [Buffer(value.dtype, size) for value in values]
        for result, value in zip(results, values, strict=True):
            builder.store(result, at(index), value)
    return run_kernel(builder, arguments, results, arrays, target)


def compiled(operation, *arrays, **options):
    return map_elements(lambda builder, *values: [builder.compute(operation, *values)], *arrays, **options)[0]
