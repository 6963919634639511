"""Builds kernels by hand, and runs them compiled and in a plain interpreter."""

import contextlib
from dataclasses import astuple

import numpy as np
import pytest

from gradix.backend import ArrayType, Kernel
from gradix.backend import kernel as ir
from gradix_cpu.backend import CpuBackend
from gradix_cpu.target import Target, host_target, named_target

INT = np.dtype(np.int32)


def runnable(name):
    """The named target, or else this processor under the IR meant for it, which LLVM lowers all the same."""
    target = named_target(name)
    if target.runs_here:
        return target
    traits = ("is_x86", "has_mask_registers", "vector_bytes")
    return type("Disguised", (Target,), {trait: getattr(target, trait) for trait in traits})(*astuple(host_target()))


_NAMES = ["avx512", "avx2", "baseline", "aarch64"]
on_each_target = pytest.mark.parametrize("target", [runnable(name) for name in _NAMES], ids=_NAMES)


def constant(number, dtype=INT):
    return ir.Constant(np.dtype(dtype), 0, np.dtype(dtype).type(number))


def value(x):
    return x if isinstance(x, ir.Value) else constant(x)


def at(*terms, offset=0):
    """The address of `offset` plus terms, each a value or a pair of a value and its coefficient."""
    return ir.Address(tuple(term if isinstance(term, tuple) else (term, 1) for term in terms), offset)


class Sketch:
    """Writes down statements just as given, with none of the compiler's folding or hoisting."""

    def __init__(self):
        self.blocks, self.inputs, self.outputs = [[]], {}, {}

    def emit(self, statement):
        self.blocks[-1].append(statement)
        return statement

    def argument(self, array):
        self.inputs[buffer := ir.Buffer(array.dtype, array.size)] = array
        return buffer

    def result(self, array):
        """A result that starts out as a copy of `array`."""
        self.outputs[buffer := self.argument(array)] = array
        return buffer

    def allocate(self, size, dtype=INT):
        return self.emit(ir.Allocate(ir.Buffer(np.dtype(dtype), size))).buffer

    def compute(self, operation, *operands, dtype=None):
        operands = tuple(map(value, operands))
        dtype = dtype or (bool if operation in ("eq", "ne", "lt", "le") else operands[-1].dtype)
        return self.emit(ir.Compute(np.dtype(dtype), len(self.blocks), operation, operands))

    def load(self, buffer, address):
        return self.emit(ir.Load(buffer.dtype, len(self.blocks), buffer, address))

    def store(self, buffer, address, x, combine=None, atomic=False):
        self.emit(ir.Store(buffer, address, value(x), combine, atomic))

    def variable(self, initial):
        return self.emit(ir.Declare(ir.Variable(value(initial).dtype), value(initial))).variable

    def read(self, variable):
        return self.emit(ir.Read(variable.dtype, len(self.blocks), variable))

    def assign(self, variable, x, combine=None):
        self.emit(ir.Assign(variable, value(x), combine))

    @contextlib.contextmanager
    def inside(self, block):
        self.blocks.append(block)
        yield
        self.blocks.pop()

    def branch(self, condition):
        statement = self.emit(ir.If(condition, [], []))
        return self.inside(statement.then), self.inside(statement.otherwise)

    def repeat_while(self, test):
        statement = self.emit(ir.While([], None, []))
        with self.inside(statement.test):
            statement.condition = test()
        return self.inside(statement.body)

    @contextlib.contextmanager
    def loop(self, kind, count, start=0):
        index = ir.LoopIndex(INT, len(self.blocks))
        bounds = (count,) if kind is ir.Parallel else (value(start), value(count))
        with self.inside(self.emit(kind(index, *bounds, [])).body):
            yield index

    def kernel(self):
        arguments, results = list(self.inputs), list(self.outputs)
        aliases = {position: arguments.index(buffer) for position, buffer in enumerate(results)}
        return Kernel("sketch", arguments, results, self.blocks[0], aliases)

    def compiled(self, target=None):
        """A function of no arguments that returns the results."""
        backend = CpuBackend(target)
        types = [ArrayType(array.shape, array.dtype) for array in self.outputs.values()]
        executable = backend.load(backend.compile(self.kernel()), types)
        return lambda: executable.run(list(self.inputs.values()))

    def interpreted(self):
        """The results of running every lane and task in turn. Knows only the common integer operations."""
        state = {buffer: array.ravel().tolist() for buffer, array in self.inputs.items()}
        _interpret(self.blocks[0], state)
        return [np.array(state[buffer], array.dtype).reshape(array.shape) for buffer, array in self.outputs.items()]


_OPERATIONS = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: x ^ y,
    "not": lambda x: not x,
    "min": min,
    "max": max,
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x <= y,
    "select": lambda condition, x, y: x if condition else y,
    "convert": lambda x: x,
}


def _apply(operation, dtype, *operands):
    result = _OPERATIONS[operation](*operands)
    half = 1 << (8 * dtype.itemsize - 1)
    return bool(result) if dtype.kind == "b" else (result + half) % (2 * half) - half


def _interpret(block, state):
    def get(x):
        return x.value.item() if isinstance(x, ir.Constant) else state[x]

    def place(access):
        offset = access.address.constant + sum(get(x) * k for x, k in access.address.terms)
        assert 0 <= offset < access.buffer.size
        return offset

    def merged(s, old):
        return _apply(s.combine, s.value.dtype, old, get(s.value)) if s.combine else get(s.value)

    for s in block:
        match s:
            case ir.Compute():
                state[s] = _apply(s.operation, s.dtype, *map(get, s.operands))
            case ir.Load():
                state[s] = state[s.buffer][place(s)]
            case ir.Read():
                state[s] = state[s.variable]
            case ir.Store():
                state[s.buffer][place(s)] = merged(s, state[s.buffer][place(s)])
            case ir.Declare():
                state[s.variable] = get(s.initial)
            case ir.Assign():
                state[s.variable] = merged(s, state[s.variable])
            case ir.Allocate():
                state[s.buffer] = [None] * s.buffer.size
            case ir.If():
                _interpret(s.then if get(s.condition) else s.otherwise, state)
            case ir.While():
                while _interpret(s.test, state) or get(s.condition):
                    _interpret(s.body, state)
            case _:
                start, count = (0, s.count) if isinstance(s, ir.Parallel) else (get(s.start), get(s.count))
                for state[s.index] in range(start, start + count):
                    _interpret(s.body, state)
