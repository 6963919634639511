"""Runs the kernel IR. Inside `Lanes` a value is an array with an element for each lane, and a mask says which count."""

from typing import Any

import numpy as np

from gradix import backend as ir
from gradix_toy.operations import COMBINERS, compute

_FIRST = ir.Address((), 0)


class Interpreter:
    def __init__(self, memory: dict[Any, np.ndarray]) -> None:
        self.memory = memory  # A variable is kept as a buffer of one element.
        self.starts: dict[Any, Any] = {}  # Where each lane's part of its private memory begins.
        self.values: dict[ir.Value, Any] = {}

    def run(self, block: ir.Block, mask: Any = np.True_) -> None:
        if mask.any():
            for statement in block:
                self.step(statement, mask)

    def step(self, statement: ir.Statement, mask: Any) -> None:
        match statement:
            case ir.Compute(dtype, _, operation, operands):
                self.values[statement] = compute(operation, dtype, *map(self.value, operands))
            case ir.Load(_, _, buffer, address):
                self.values[statement] = self.load(buffer, address, mask)
            case ir.Read(_, _, variable):
                self.values[statement] = self.load(variable, _FIRST, mask)
            case ir.Store(buffer, address, value, combiner):
                self.store(buffer, address, value, combiner, mask)
            case ir.Assign(variable, value, combiner):
                self.store(variable, _FIRST, value, combiner, mask)
            case ir.Allocate(buffer):
                self.allocate(buffer, buffer.size, mask)
            case ir.Declare(variable, initial):
                self.allocate(variable, 1, mask)
                self.store(variable, _FIRST, initial, None, mask)
            case ir.If(condition, then, otherwise):
                self.run(then, mask & self.value(condition))
                self.run(otherwise, mask & ~self.value(condition))
            case ir.While(test, condition, body):
                while mask.any():
                    self.run(test, mask)
                    mask = mask & self.value(condition)
                    self.run(body, mask)
            case ir.For(index, start, count, body):
                for k in range(np.where(mask, self.value(count), 0).max()):
                    self.values[index] = self.value(start) + k
                    self.run(body, mask & (k < self.value(count)))
            case ir.Lanes(index, start, count, body):
                self.values[index] = self.value(start) + np.arange(self.value(count), dtype=index.dtype)
                self.run(body, np.ones(self.value(count), bool))
            case ir.Parallel(index, count, body):
                for task in np.arange(count, dtype=index.dtype):
                    self.values[index] = task
                    self.run(body)
            case ir.Call():
                self.call(statement)

    def value(self, value: ir.Value) -> Any:
        return value.value if isinstance(value, ir.Constant) else self.values[value]

    def allocate(self, home: Any, size: int, mask: Any) -> None:
        self.memory[home] = np.zeros(size * mask.size, home.dtype)
        self.starts[home] = size * np.arange(mask.size).reshape(mask.shape)

    def offset(self, home: Any, address: ir.Address) -> Any:
        terms = [np.int64(self.value(value)) * coefficient for value, coefficient in address.terms]
        return sum(terms, self.starts.get(home, 0) + address.constant)

    def load(self, home: Any, address: ir.Address, mask: Any) -> Any:
        return self.memory[home][np.where(mask, self.offset(home, address), 0)]

    def store(self, home: Any, address: ir.Address, value: ir.Value, combiner: ir.Combiner | None, mask: Any) -> None:
        places, values = (x[mask] for x in np.broadcast_arrays(self.offset(home, address), self.value(value), mask)[:2])
        if combiner:
            COMBINERS[combiner].at(self.memory[home], places, values)
        else:
            self.memory[home][places] = values

    def call(self, call: ir.Call) -> None:
        """A product comes as stacks of matrices. Any other routine is left to its primitive's own evaluator."""
        parameters: Any = call.parameters
        arrays = list(map(self.array, call.operands + call.results, parameters["dtypes"]))
        routine = np.matmul if call.routine == "matmul" else parameters["evaluate"]
        results = routine(*[array.copy() for array in arrays[: len(call.operands)]])
        results = [results] if isinstance(results, np.ndarray) else results
        for array, result in zip(arrays[len(call.operands) :], results, strict=True):
            array[...] = result

    def array(self, view: ir.View, dtype: np.dtype) -> np.ndarray:
        flat = self.memory[view.buffer][self.offset(view.buffer, view.start) :]
        array = np.lib.stride_tricks.as_strided(flat, view.shape, [step * flat.itemsize for step in view.strides])
        return array.view(dtype)[..., 0] if dtype.kind == "c" else array.view(dtype)
