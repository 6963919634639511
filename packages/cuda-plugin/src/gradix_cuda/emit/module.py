"""A kernel as one CUDA module and the plan that launches it."""

from __future__ import annotations

import re
from dataclasses import replace

from gradix.backend import Call, Kernel
from gradix_cuda.emit.launch import LaunchPrinter
from gradix_cuda.emit.prelude import DECIDE, FILL_TABLE, PRELUDE
from gradix_cuda.emit.storage import GlobalMemory
from gradix_cuda.libraries import describe
from gradix_cuda.plan import FIRST_BUFFER, MOST_WORDS, Conditional, Launch, LibraryCall, Place, Plan, Step, all_steps
from gradix_cuda.segments import Guarded, Piece, Segment, Splitter
from gradix_cuda.staging import with_fixed_calls


def emit_module(kernel: Kernel) -> tuple[str, Plan]:
    return _Module(replace(kernel, body=with_fixed_calls(kernel.body))).finish()


def _identifier(name: str) -> str:
    """As much of the user's name for a function as C++ allows. Nsight shows it."""
    return "_".join(["jit", *re.findall("[A-Za-z0-9]+", name[:100])])


class _Module:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, splitter = kernel, Splitter(kernel.body)
        self._memory = GlobalMemory(kernel, splitter)
        self._names: dict[tuple[str, int], str] = {}  # By text and threads, so that equal launches share a kernel.
        self._stem = _identifier(kernel.name)
        self._scratch_bytes = 0
        self._steps = [*map(self._step, splitter.pieces)]

    def _step(self, piece: Piece) -> Step:
        if isinstance(piece, Guarded):
            return Conditional(self._memory.places[piece.flag].offset, [*map(self._step, piece.pieces)], piece.repeats)
        return self._launch(piece) if isinstance(piece, Segment) else self._call(piece)

    def _launch(self, segment: Segment) -> Launch:
        printer = LaunchPrinter(segment, self._memory)
        self._scratch_bytes = max(self._scratch_bytes, printer.scratch_bytes)
        name = self._names.setdefault((printer.text(), printer.grid.threads), f"{self._stem}_kernel{len(self._names)}")
        return Launch(name, printer.grid)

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
        sources, names = [PRELUDE], list(self._names.values())
        if is_direct := len(kinds) <= 1 and words <= MOST_WORDS:
            parameter = f"const Words<{words}> table) {{\n"
        else:
            parameter = f"const Words<1> words) {{\n  const auto& table = *(const Words<{words}>*)words.at[0];\n"
            sources.append(FILL_TABLE % {"count": min(words, MOST_WORDS)})
            names.append("fill_table")
        if Conditional in kinds:
            sources.append(DECIDE)
            names.append("decide")
        for (text, threads), name in self._names.items():
            sources.append(f'\nextern "C" __global__ void __launch_bounds__({threads}) {name}({parameter}{text}}}\n')
        arena_bytes = self._memory.scratch.offset + self._scratch_bytes
        return "".join(sources), Plan(steps, names, arena_bytes, kernel.aliases, 0 if is_direct else words)
