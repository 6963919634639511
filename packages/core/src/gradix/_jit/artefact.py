"""All that compiling a program gives, and its form on disk: a line of JSON, and then raw bytes."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._ir.types import ArrayType, Shape
from gradix._primitives.check import Check

Checks = Sequence[tuple[Check, Shape]]

_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}


class Artefact(NamedTuple):
    code: bytes
    result_types: Sequence[ArrayType]
    constants: Sequence[np.ndarray]
    checks: Checks

    def encode(self) -> bytes:
        header = (
            [(aval.shape, aval.dtype.name, aval.weak_type) for aval in self.result_types],
            [(value.shape, value.dtype.name, value.nbytes) for value in self.constants],
            [(c.message, c.source, c.exception.__module__, c.exception.__name__, shape) for c, shape in self.checks],
        )
        return b"".join([json.dumps(header).encode(), b"\n", *[value.tobytes() for value in self.constants], self.code])

    @classmethod
    def decode(cls, stored: bytes) -> Artefact:
        stream = io.BytesIO(stored)
        results, arrays, failures = json.loads(stream.readline())
        result_types = [ArrayType(tuple(shape), _DTYPES[dtype], weak) for shape, dtype, weak in results]
        constants = [np.frombuffer(stream.read(size), _DTYPES[dtype]).reshape(shape) for shape, dtype, size in arrays]
        # A program that raises an exception of its user's is never stored; see `Fingerprint.foreign`.
        checks = [
            (Check(message, source, getattr(sys.modules[module], name)), tuple(shape))
            for message, source, module, name, shape in failures
        ]
        return cls(stream.read(), result_types, constants, checks)
