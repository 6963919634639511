"""Prints one segment as the body of a CUDA kernel.

Code runs at one of three levels. At `grid` level, outside `Parallel`, every thread of every block computes the same
values; at `block` level, in a task or a launch of one block, every thread of the block does. At both, one thread makes
the stores. At `lane` level each thread has iterations of its own, and never waits for another.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

from gradix.backend import (
    Address,
    Assign,
    Block,
    Buffer,
    Compute,
    Constant,
    Declare,
    For,
    If,
    Lanes,
    Load,
    Parallel,
    Read,
    Statement,
    Store,
    Value,
    While,
    identity,
    inner_blocks,
    walk,
)
from gradix_cuda.driver import Grid
from gradix_cuda.emit.arithmetic import c_type, combiner_function, expression, literal
from gradix_cuda.emit.barriers import Barriers
from gradix_cuda.emit.lanes import WARP, LaneLoop, most_steps
from gradix_cuda.emit.prelude import POLL_PERIOD
from gradix_cuda.emit.storage import GlobalMemory, LaunchMemory
from gradix_cuda.emit.threads import block_size
from gradix_cuda.plan import Place
from gradix_cuda.segments import Segment

Level = Literal["grid", "block", "lane"]

_MOST_COOPERATING = 256  # A barrier's time grows with the number of blocks.
# Beyond these, fewer blocks take several tasks each. The second serves only to keep `_FEWEST_THREADS` busy.
_AMPLE_SCRATCH, _MOST_SCRATCH = 1 << 30, 4 << 30
_FEWEST_THREADS, _FEWEST_BLOCKS = 1 << 15, 256


def _blocks_with_scratch(size: int, threads: int) -> int:
    budget = min(max(size * _FEWEST_THREADS // threads, _AMPLE_SCRATCH), _MOST_SCRATCH)
    return max(budget // max(size, 1), 1)


class _Names(dict[Any, str]):
    """Every name is a number, so nothing that a user wrote becomes source text."""

    def __missing__(self, key: Any) -> str:
        if isinstance(key, Constant):
            return literal(key.value, key.dtype)
        self[key] = name = f"{'b' if isinstance(key, Buffer) else 'v'}{len(self)}"
        return name


class LaunchPrinter:
    def __init__(self, segment: Segment, memory: GlobalMemory) -> None:
        self._segment, statements = segment, list(walk(segment.body))
        self._loops = {s: LaneLoop(s) for s in statements if isinstance(s, Lanes)}
        blocks = max([s.count for s in statements if isinstance(s, Parallel)], default=1)
        blocks = min(blocks, _MOST_COOPERATING) if segment.cooperative else blocks
        self._threads = block_size(segment.body, self._loops, blocks, len(statements))
        private = [buffer for loop in self._loops.values() for buffer in loop.private]
        while True:
            self._memory = own = LaunchMemory(segment, memory, private, self._threads)
            fitting = _blocks_with_scratch(own.scratch_bytes, self._threads)
            if fitting >= min(blocks, _FEWEST_BLOCKS) or self._threads <= WARP or not own.interleaved:
                break
            self._threads = max(self._threads // (2 * WARP), 1) * WARP  # The same lanes on more multiprocessors.
        blocks = min(blocks, fitting)
        self.grid = Grid(blocks, self._threads, own.shared_bytes, segment.cooperative)
        self.scratch_bytes = blocks * own.scratch_bytes

        self._names, self._lines, self._indent = _Names(), list[str](), "  "
        for load, value in segment.imported.items():
            self._names[value] = self._names[load]
        self._level: Level = "grid" if segment.is_grid else "block"
        self._barriers = self._grid_barriers() if segment.is_grid else self._block_barriers(segment.body)
        self._lanes: LaneLoop | None = None
        self._elements: dict[Load | Store, str] = {}  # Packed accesses, as elements of their packs.

    def text(self) -> tuple[str, list[Place]]:
        """The body, with a `PLACE` for the address of each of these places."""
        self._block(self._segment.body)
        head, places = self._memory.declarations(self._names)
        head.append("u32 lane_ticks = 0, block_ticks = 0, grid_ticks = 0;")
        return "".join([f"  {line}\n" for line in head] + self._lines), places

    def _grid_barriers(self) -> set[Statement]:
        return Barriers(self._memory.cells_in_grid, lambda _: False).place(self._segment.body)

    def _block_barriers(self, body: Block, repeats: bool = False) -> set[Statement]:
        def waits(loop: Lanes) -> bool:
            return self._threads > WARP and bool(self._loops[loop].reductions)

        if self._threads == 1 and not self._memory.reuses_across_types:  # A barrier also stops the compiler reordering.
            return set()
        return Barriers(self._memory.cells_in_block, waits).place(body, repeats)

    def _line(self, text: str) -> None:
        self._lines.append(f"{self._indent}{text}\n")

    @contextlib.contextmanager
    def _scope(self, opening: str, level: Level | None = None) -> Iterator[None]:
        self._line(f"{opening} {{".lstrip())
        outer = self._indent, self._level
        self._indent, self._level = self._indent + "  ", level or self._level
        yield
        self._indent, self._level = outer
        self._line("}")

    def _define(self, value: Value, text: str) -> None:
        self._line(f"const {c_type(value.dtype)} {self._names[value]} = {text};")

    def _block(self, block: Block) -> None:
        for statement in block:
            if statement in self._barriers:
                self._line("grid_barrier();" if self._level == "grid" else "__syncthreads();")
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        names = self._names
        match statement:
            case Compute(operation=operation, operands=operands):
                texts = [names[operand] for operand in operands]
                self._define(statement, expression(operation, texts, operands[-1].dtype, statement.dtype))
            case Load():
                self._define(statement, self._element(statement))
            case Store():
                self._store(statement)
            case Read():
                self._define(statement, names[statement.variable])
            case Declare(variable=variable):
                self._line(f"{c_type(variable.dtype)} {names[variable]} = {names[statement.initial]};")
            case Assign(variable=variable):
                is_partial = self._lanes is not None and variable in self._lanes.reductions
                self._line(self._update(names[variable] + "_part" * is_partial, statement))
            case If():
                with self._scope(f"if ({names[statement.condition]})"):
                    self._block(statement.then)
                if statement.otherwise:
                    with self._scope("else"):
                        self._block(statement.otherwise)
            case While():
                with self._scope("while (true)"):
                    self._block(statement.test)
                    self._line(f"if (!{names[statement.condition]}) break;")
                    self._block(statement.body)
                    self._poll(statement)
            case For():
                with self._scope(self._counting(statement, self._names[statement.index], "0", 1)):
                    self._block(statement.body)
                    self._poll(statement)
            case Lanes():
                self._share_lanes(self._loops[statement])
            case Parallel():
                self._share_tasks(statement)

    def _offset(self, address: Address) -> str:
        terms = [f"(i64){self._names[value]}" + f" * {factor}" * (factor != 1) for value, factor in address.terms]
        return " + ".join(terms + [str(address.constant)] * bool(address.constant or not terms))

    def _element(self, access: Load | Store) -> str:
        offset = self._offset(access.address)
        if access.buffer in self._memory.interleaved:
            offset = f"({offset}) * {self._threads}ll"
        return self._elements.get(access) or f"{self._names[access.buffer]}[{offset}]"

    def _update(self, target: str, statement: Store | Assign) -> str:
        value, dtype = self._names[statement.value], statement.value.dtype
        combined = expression(statement.combine, (target, value), dtype, dtype) if statement.combine else value
        return f"{target} = {combined};"

    def _store(self, store: Store) -> None:
        element, value, dtype = self._element(store), self._names[store.value], store.buffer.dtype
        if not (store.combine and (store in self._lanes.atomic if self._lanes else store.atomic)):
            text = self._update(element, store)
        elif store.combine == "add" and dtype.itemsize >= 4:
            text = f"atomic_add(&{element}, {value});"
        else:
            word = "u64" if dtype.itemsize == 8 else "u32"
            text = f"atomic_combine<{word}>(&{element}, {value}, {combiner_function(store.combine, dtype)});"
        leader = {"grid": "if (!blockIdx.x && !threadIdx.x) ", "block": "if (!threadIdx.x) " * (self._threads > 1)}
        self._line(leader.get(self._level, "") + text)

    def _counting(self, loop: For | Lanes, counter: str, first: str, step: int) -> str:
        start, count = self._names[loop.start], self._names[loop.count]
        begin = f"{c_type(loop.index.dtype)} {counter} = {start} + {first}"
        if isinstance(loop, Lanes) and most_steps(loop.count) <= step:
            return f"if ({begin}; {counter} < {start} + {count})"
        return f"for ({begin}; {counter} < {start} + {count}; {counter} += {step})"

    def _work(self, block: Block) -> int:
        """About how many statements a thread runs, up to the point at which an inner loop polls by itself."""
        total = len(block)
        for statement in block:
            work = sum(map(self._work, inner_blocks(statement)))
            if isinstance(statement, Lanes):
                work *= -(-most_steps(statement.count) // self._threads)
            elif isinstance(statement, For) and most_steps(statement.count) * work < POLL_PERIOD:
                work *= max(most_steps(statement.count), 0)
            total += work
        return total

    def _poll(self, loop: For | While) -> None:
        work = min(1 + sum(map(self._work, inner_blocks(loop))), POLL_PERIOD)
        if isinstance(loop, While) or most_steps(loop.count) * work >= POLL_PERIOD:
            self._line(f"POLL({self._level}, {work})")

    def _share_tasks(self, loop: Parallel) -> None:
        task, repeats = self._names[loop.index], self.grid.cooperative or loop.count > self.grid.blocks
        self._barriers |= self._block_barriers(loop.body, repeats)
        begin = f"{c_type(loop.index.dtype)} {task} = blockIdx.x; {task} < {loop.count}"
        with self._scope(f"for ({begin}; {task} += gridDim.x)" if repeats else f"if ({begin})", "block"):
            self._block(loop.body)

    def _share_lanes(self, lanes: LaneLoop) -> None:
        names, loop = self._names, lanes.loop
        with self._scope("if (!blockIdx.x)" if self._level == "grid" and lanes.stores else ""):
            for variable, combiner in lanes.reductions.items():
                neutral = literal(identity(combiner, variable.dtype), variable.dtype)
                self._line(f"{c_type(variable.dtype)} {names[variable]}_part = {neutral};")
            self._lanes, counter = lanes, "first" if lanes.packed else names[loop.index]
            first, step = f"(i32)threadIdx.x * {lanes.width}", self._threads * lanes.width
            with self._scope(self._counting(loop, counter, first, step), "lane"):
                self._packed_iterations(lanes) if lanes.packed else self._block(loop.body)
            self._lanes = None
            for variable, combiner in lanes.reductions.items():
                name, dtype = names[variable], variable.dtype
                self._line(
                    f"{name}_part = block_reduce<{self._threads}>({name}_part, {combiner_function(combiner, dtype)});"
                )
                self._line(f"{name} = {expression(combiner, (name, f'{name}_part'), dtype, dtype)};")

    def _packed_iterations(self, lanes: LaneLoop) -> None:
        self._define(lanes.loop.index, "first")
        write_backs = []
        for number, access in enumerate(lanes.packed):
            pack, name = f"Pack<{c_type(access.buffer.dtype)}, {lanes.width}>", f"pack{number}"
            place = f"*({pack}*)&{self._element(access)}"
            self._line(f"{pack} {name} = {place};" if isinstance(access, Load) or access.combine else f"{pack} {name};")
            write_backs += [f"{place} = {name};"] * isinstance(access, Store)
            self._elements[access] = f"{name}.at[k]"
        self._line("#pragma unroll")
        with self._scope(f"for (int k = 0; k < {lanes.width}; k++)"):
            self._define(lanes.loop.index, "first + k")
            self._block(lanes.loop.body)
        for line in write_backs:
            self._line(line)
