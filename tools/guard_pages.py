"""Runs programs with every buffer against a page that cannot be touched, so a stray access is a crash.

Arguments, results, temporaries and each piece of a library routine's scratch get a mapping of their own, and arguments
are read-only. Each program runs with the guard after its buffers and again with it before them. Only memory that is
private to a lane stays in its arena. The last line before a crash says which program it was.
"""

import argparse
import collections
import contextlib
import ctypes
import faulthandler
import mmap
import os
import sys
from collections.abc import Iterator
from unittest import mock

import numpy as np
import routine_programs

import gradix as gx
from gradix._jit import code_cache
from gradix._jit.fingerprint import fingerprint
from gradix.backend import Allocate, Block, Buffer, Call, Lanes, get_backend, inner_blocks, walk
from gradix.testing import conformance, generate
from gradix.testing.__main__ import seed_range
from gradix.testing.properties import _load
from gradix.testing.variants import batched, reverse
from gradix_cpu.routines.builder import PointerTo, Scratch, Type, Value

POISON = 0xFF  # NaN as a float, and -1 as an index.
PROT_NONE = 0
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


@contextlib.contextmanager
def guarded(buffer: Buffer, content: np.ndarray | None, at_end: bool) -> Iterator[int]:
    """The address of the buffer, between two guard pages and flush with one."""
    size = buffer.size * buffer.dtype.itemsize
    room = size + -size % mmap.PAGESIZE
    with mmap.mmap(-1, room + 2 * mmap.PAGESIZE) as pages:
        base = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        start = base + mmap.PAGESIZE
        address = start + (room - size) * at_end
        ctypes.memset(start, POISON, room)
        if content is not None:
            ctypes.memmove(address, np.asarray(content).tobytes(), size)
        access = mmap.PROT_READ | mmap.PROT_WRITE * (content is None)
        if mprotect(base, len(pages), PROT_NONE) or mprotect(start, room, access):
            raise OSError("mprotect failed")
        yield address


def take_temporaries(block: Block) -> list[Buffer]:
    """Removes their allocations. With one thread, tasks can share what was private to each."""
    buffers = [statement.buffer for statement in block if isinstance(statement, Allocate)]
    block[:] = [statement for statement in block if not isinstance(statement, Allocate)]
    outside_lanes = [inner for s in block if not isinstance(s, Lanes) for inner in inner_blocks(s)]
    return buffers + [buffer for inner in outside_lanes for buffer in take_temporaries(inner)]


@contextlib.contextmanager
def taking_scratch() -> Iterator[list[tuple[Buffer, ctypes.c_void_p]]]:
    """Routines that are generated here find each piece of their scratch through a cell, which the caller fills."""
    pieces, take_from_arena = [], Scratch.take

    def take(scratch: Scratch, element: Type, count: int) -> Value:
        size, in_arena = count * element.itemsize, take_from_arena(scratch, element, count)
        if in_arena.name == scratch._base.name and size <= 8:  # The kernel exchanges this word with the routine.
            return in_arena
        pieces.append((Buffer(np.dtype(np.uint8), size), cell := ctypes.c_void_p()))
        return in_arena.function.emit(
            PointerTo(element), f"load ptr, ptr inttoptr (i64 {ctypes.addressof(cell)} to ptr)"
        )

    with mock.patch.object(Scratch, "take", take):
        yield pieces


def run_guarded(f, arguments) -> collections.Counter:
    """Gives the numbers of buffers, of pieces of scratch and of calls of each routine."""
    backend, program = get_backend("cpu"), gx.make_jaxpr(f)(*arguments).program
    program.outputs = [atom for atom in dict.fromkeys(program.outputs) if atom not in program.inputs]
    lowering = code_cache.lower(program, backend, "guarded", ())
    kernel, contents = lowering.kernel, [*arguments, *fingerprint(program).external, *lowering.constants]
    kernel.arguments += take_temporaries(kernel.body)
    buffers = kernel.arguments + kernel.results
    contents += [None] * (len(buffers) - len(contents))
    with taking_scratch() as pieces:
        executable = backend.load(backend.compile(kernel), lowering.result_types)
    for at_end in (True, False):
        with contextlib.ExitStack() as stack:
            for piece, cell in pieces:
                cell.value = stack.enter_context(guarded(piece, None, at_end))
            table = [stack.enter_context(guarded(*pair, at_end)) for pair in zip(buffers, contents, strict=True)]
            ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(executable.entry)((ctypes.c_void_p * len(table))(*table))
    routines = [statement.routine for statement in walk(kernel.body) if isinstance(statement, Call)]
    return collections.Counter(routines, programs=1, buffers=len(buffers), pieces=len(pieces))


def random_programs(seeds: range) -> Iterator[tuple]:
    """Like the two below, it gives a description, whether to use 64-bit mode, a function and its arguments."""
    for seed in seeds:
        program = generate(seed)
        for variant in filter(None, [program, reverse(program), batched(program)]):
            with gx.enable_x64(variant.x64):
                f, arguments = _load(variant)
            yield f"seed {seed}", variant.x64, f, arguments


def random_routines(seeds: range) -> Iterator[tuple]:
    for seed in seeds:
        for name, f, arguments in routine_programs.examples(seed):
            yield f"seed {seed}: {name} of {[f'{x.dtype}{x.shape}' for x in arguments]}", True, f, arguments


def conformance_routines(_seeds: range) -> Iterator[tuple]:
    for dtype in conformance.DTYPES:
        yield from ((str(case), True, case.function, case.operands) for case in conformance.cases(dtype, "routines"))


SOURCES = {"random": random_programs, "routines": random_routines, "conformance": conformance_routines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0:1000", metavar="A:B", help="default: %(default)s")
    parser.add_argument("--programs", nargs="+", choices=SOURCES, default=list(SOURCES), help="default: all")
    options, counts = parser.parse_args(), collections.Counter()
    for source in options.programs:
        for description, x64, f, arguments in SOURCES[source](options.seeds):
            print(description, file=sys.stderr, flush=True)
            with gx.enable_x64(x64):
                counts += run_guarded(f, arguments)
    programs, buffers, pieces = [counts.pop(name, 0) for name in ("programs", "buffers", "pieces")]
    print(f"No stray access in {programs} programs, with {buffers} buffers and {pieces} pieces of scratch guarded.")
    print("Routines:", ", ".join(f"{name} {count}" for name, count in sorted(counts.items())) or "none")


if __name__ == "__main__":
    os.environ["GRADIX_NUM_THREADS"] = "1"
    faulthandler.enable()
    main()
