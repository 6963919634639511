"""A kernel as one CUDA module and the plan that launches it."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Hashable
from dataclasses import replace

from gradix.backend import Call, Kernel
from gradix_cuda.driver import Grid
from gradix_cuda.emit.launch import LaunchPrinter
from gradix_cuda.emit.prelude import DECIDE, FILL_TABLE, PRELUDE
from gradix_cuda.emit.storage import PLACE, GlobalMemory
from gradix_cuda.libraries import describe
from gradix_cuda.plan import FIRST_BUFFER, MOST_WORDS, Conditional, Launch, LibraryCall, Place, Plan, Step, all_steps
from gradix_cuda.segments import Guarded, Piece, Segment, Splitter, leaves
from gradix_cuda.staging import with_fixed_calls


def emit_module(kernel: Kernel) -> tuple[str, Plan]:
    return _Module(replace(kernel, body=with_fixed_calls(kernel.body))).finish()


def _identifier(name: str) -> str:
    """As much of the user's name for a function as C++ allows. Nsight shows it."""
    return "_".join(["jit", *re.findall("[A-Za-z0-9]+", name[:100])])


class _Function:
    """A kernel. Launches that differ only in where their buffers lie share one, as the layers of a network do."""

    def __init__(self, name: str, text: str, threads: int) -> None:
        self.name, self._text, self._threads = name, text, threads
        self.uses: list[list[Place]] = []

    @functools.cached_property
    def _varying(self) -> list[int]:
        return [k for k, places in enumerate(zip(*self.uses, strict=True)) if len(set(places)) > 1]

    def words(self, places: list[Place]) -> tuple[int, ...]:
        return tuple([number for k in self._varying for number in places[k]])

    def source(self, table_words: int, is_direct: bool) -> str:
        addresses = [f"table.at[{word}] + {offset}" for word, offset in self.uses[0]]
        for position, k in enumerate(self._varying):
            addresses[k] = f"table.at[words.at[{2 * position + 1}]] + words.at[{2 * position + 2}]"
        text = "".join(map(operator.add, self._text.split(PLACE), [*addresses, ""]))
        if is_direct:
            parameter = f"const Words<{table_words}> table) {{\n"
        else:
            parameter = f"const Words<{1 + 2 * len(self._varying)}> words) {{\n"
            parameter += f"  const auto& table = *(const Words<{table_words}>*)words.at[0];\n"
        return f'\nextern "C" __global__ void __launch_bounds__({self._threads}) {self.name}({parameter}{text}}}\n'


class _Module:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, splitter = kernel, Splitter(kernel.body)
        self._memory = GlobalMemory(kernel, splitter)
        self._functions: dict[Hashable, _Function] = {}
        self._stem = _identifier(kernel.name)
        self._scratch_bytes = 0
        self._launches = {piece: self._print(piece) for piece in leaves(splitter.pieces) if isinstance(piece, Segment)}
        self._steps = [*map(self._step, splitter.pieces)]

    def _print(self, segment: Segment) -> tuple[_Function, Grid, list[Place]]:
        printer = LaunchPrinter(segment, self._memory)
        self._scratch_bytes = max(self._scratch_bytes, printer.scratch_bytes)
        (text, places), threads = printer.text(), printer.grid.threads
        key = text, threads, None if 2 * len(places) < MOST_WORDS else tuple(places)
        name = f"{self._stem}_kernel{len(self._functions)}"
        function = self._functions.setdefault(key, _Function(name, text, threads))
        function.uses.append(places)
        return function, printer.grid, places

    def _step(self, piece: Piece) -> Step:
        if isinstance(piece, Guarded):
            return Conditional(self._memory.places[piece.flag].offset, [*map(self._step, piece.pieces)], piece.repeats)
        if isinstance(piece, Call):
            return self._call(piece)
        function, grid, places = self._launches[piece]
        return Launch(function.name, grid, function.words(places))

    def _call(self, call: Call) -> LibraryCall:
        description, places = describe(call), []
        self._scratch_bytes = max(self._scratch_bytes, description.scratch_bytes)
        for view in call.operands + call.results:
            word, offset = self._memory.places[view.buffer]
            places.append(Place(word, offset + view.start.constant * view.buffer.dtype.itemsize))
        return LibraryCall(description, (*places, self._memory.scratch))

    def finish(self) -> tuple[str, Plan]:
        kernel, steps, kinds = self._kernel, self._steps, [type(step) for step in all_steps(self._steps)]
        words = FIRST_BUFFER + len(kernel.arguments) + len(kernel.results)
        sources, names = [PRELUDE], [function.name for function in self._functions.values()]
        if not (is_direct := len(kinds) <= 1 and words <= MOST_WORDS):
            sources.append(FILL_TABLE % {"count": min(words, MOST_WORDS)})
            names.append("fill_table")
        if Conditional in kinds:
            sources.append(DECIDE)
            names.append("decide")
        sources += [function.source(words, is_direct) for function in self._functions.values()]
        arena_bytes = self._memory.scratch.offset + self._scratch_bytes
        return "".join(sources), Plan(steps, names, arena_bytes, kernel.aliases, 0 if is_direct else words)
