"""All that compiling a program gives, and its form on disk: a line of JSON, and then raw bytes."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._compiler.status import Record
from gradix._ir.types import ArrayType
from gradix._primitives.check import Check

Checks = Sequence[Record]

_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}


def _encode_types(types: Sequence[ArrayType]) -> list[Any]:
    return [(aval.shape, aval.dtype.name, aval.weak_type) for aval in types]


def _decode_types(encoded: list[Any]) -> list[ArrayType]:
    return [ArrayType(tuple(shape), _DTYPES[dtype], weak) for shape, dtype, weak in encoded]


def _encode_check(record: Record) -> tuple[Any, ...]:
    check, start, shape, values = record
    exception = check.exception.__module__, check.exception.__name__
    return check.message, check.source, exception, check.fields, start, shape, _encode_types(values)


def _decode_check(encoded: list[Any]) -> Record:
    """A program that raises an exception of its user's is never stored; see `Fingerprint.foreign`."""
    message, source, (module, name), fields, start, shape, values = encoded
    check = Check(message, source, getattr(sys.modules[module], name), tuple(fields))
    return Record(check, start, tuple(shape), _decode_types(values))


class Artefact(NamedTuple):
    code: bytes
    result_types: Sequence[ArrayType]
    constants: Sequence[np.ndarray]
    checks: Checks

    def encode(self) -> bytes:
        arrays = [(value.shape, value.dtype.name, value.nbytes) for value in self.constants]
        header = _encode_types(self.result_types), arrays, list(map(_encode_check, self.checks))
        return b"".join([json.dumps(header).encode(), b"\n", *[value.tobytes() for value in self.constants], self.code])

    @classmethod
    def decode(cls, stored: bytes) -> Artefact:
        stream = io.BytesIO(stored)
        results, arrays, checks = json.loads(stream.readline())
        constants = [np.frombuffer(stream.read(size), _DTYPES[dtype]).reshape(shape) for shape, dtype, size in arrays]
        return cls(stream.read(), _decode_types(results), constants, list(map(_decode_check, checks)))
