"""The native operations as C++ expressions, none of which has undefined behaviour for any operand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}  # As in NumPy.
_FLOAT_FUNCTIONS = {
    "fma": "fma",
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "round_even": "rint",
    "rem": "fmod",
}


def c_type(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        number = int(value)
        return f"({c_type(dtype)}){number if abs(number) < 2**31 else f'{number % 2**64:#x}ull'}"
    if math.isfinite(value):
        return f"({float(value).hex()}{'f' * (dtype.itemsize == 4)})"
    unsigned = np.dtype(f"u{dtype.itemsize}")
    return f"bits<{c_type(dtype)}>({literal(np.array(value, dtype).view(unsigned), unsigned)})"


def combiner_function(combiner: str, dtype: DType) -> str:
    name = c_type(dtype)
    return f"[]({name} a, {name} b) -> {name} {{ return {expression(combiner, ('a', 'b'), dtype, dtype)}; }}"


def expression(operation: str, operands: Sequence[str], dtype: DType, result: DType) -> str:
    """`dtype` is that of the last operand. The expression is to be assigned to a variable of type `result`."""
    x, y = operands[0], operands[-1]
    if operation in _COMPARISONS:
        return f"{x} {_COMPARISONS[operation]} {y}"
    if operation == "select":
        return f"{x} ? {operands[1]} : {y}"
    if operation == "bitcast" and "b" not in (dtype.kind, result.kind):
        return f"bits<{c_type(result)}>({x})"
    if operation in ("convert", "bitcast"):
        return _saturated(x, dtype, result) if dtype.kind == "f" and result.kind in "iu" else f"({c_type(result)}){x}"
    if dtype.kind == "b":
        return f"!{x}" if operation == "not" else f"{x} {_OPERATORS[_ON_BOOLS.get(operation, operation)]} {y}"
    return (_on_floats if dtype.kind == "f" else _on_integers)(operation, operands, dtype)


def _saturated(x: str, dtype: DType, result: DType) -> str:
    limits = np.iinfo(result)
    low, beyond = literal(float(limits.min), dtype), literal(float(limits.max + 1), dtype)
    inside = f"{x} >= {beyond} ? {literal(limits.max, result)} : ({c_type(result)}){x}"
    return f"{x} != {x} ? 0 : {x} <= {low} ? {literal(limits.min, result)} : {inside}"


def _on_floats(operation: str, operands: Sequence[str], dtype: DType) -> str:
    x, y, suffix = operands[0], operands[-1], "f" * (dtype.itemsize == 4)
    match operation:
        case "add" | "sub" | "mul" | "div":
            return f"{x} {_OPERATORS.get(operation, '/')} {y}"
        case "mul_rounded":
            return f"__{suffix or 'd'}mul_rn({x}, {y})"
        case "neg":
            return f"-{x}"
        case "min" | "max":  # `fmin` and `fmax` order the two zeros, but drop a NaN.
            return f"{x} != {x} || {y} != {y} ? {x} + {y} : f{operation}{suffix}({x}, {y})"
    return f"{_FLOAT_FUNCTIONS[operation]}{suffix}({', '.join(operands)})"


def _on_integers(operation: str, operands: Sequence[str], dtype: DType) -> str:
    x, y, width, signed = operands[0], operands[-1], 8 * dtype.itemsize, dtype.kind == "i"
    wide, suffix = ("u64", "ll") if width == 64 else ("u32", "")  # Only unsigned arithmetic may wrap.
    a, b = (f"({wide})" + f"(u{width})" * (width < 32) + operand for operand in (x, y))
    match operation:
        case "add" | "sub" | "mul" | "and" | "or" | "xor" | "mul_rounded":
            return f"{a} {_OPERATORS.get(operation, '*')} {b}"
        case "fma":
            return f"{a} * ({wide}){operands[1]} + {b}"
        case "neg":
            return f"0 - {a}"
        case "not":
            return f"~{a}"
        case "abs":
            return f"{x} < 0 ? 0 - {a} : {a}" if signed else x
        case "min" | "max":
            return f"{x} {'<' if operation == 'min' else '>'} {y} ? {x} : {y}"
        case "div":
            return f"{y} == 0 ? ~({wide})0 : " + f"{y} == -1 ? 0 - {a} : " * signed + f"{x} / {y}"
        case "rem":
            return f"{y} == 0 ? {x} : " + f"{y} == -1 ? 0 : " * signed + f"{x} % {y}"
        case "shift_left" | "shift_right_logical":
            return f"{b} < {width} ? {a} {'<<' if operation == 'shift_left' else '>>'} {b} : 0"
        case "shift_right_arithmetic":
            return f"(i{width}){x} >> ({b} < {width} ? {b} : {width - 1})"
        case "clz":
            return f"__clz{suffix}({a}) - {max(32 - width, 0)}"
        case "population_count":
            return f"__popc{suffix}({a})"
        case "pack":
            return f"(u64){b} << 32 | {a}"
        case "low_word" | "high_word":
            return f"{a} >> {32 * (operation == 'high_word')}"
    raise NotImplementedError(f"{operation} is not a native operation on integers.")
