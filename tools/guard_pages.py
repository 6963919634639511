"""Runs random programs with every buffer against a page that cannot be touched, so a stray access is a crash.

Arguments, results and temporaries each get a mapping of their own, and arguments are read-only. Each program runs
with the guard after its buffers and again with it before them. Only the scratch of a library routine, and memory that
is private to a lane, stay in their arena.
"""

import argparse
import contextlib
import ctypes
import faulthandler
import mmap
import os
import sys
from collections.abc import Iterator

import numpy as np

import gradix as gx
from gradix._jit import code_cache
from gradix._jit.fingerprint import fingerprint
from gradix.backend import Allocate, Block, Buffer, Lanes, get_backend, inner_blocks
from gradix.testing import generate
from gradix.testing.__main__ import seed_range
from gradix.testing.properties import _load
from gradix.testing.variants import batched, reverse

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


def run_guarded(f, arguments) -> int:
    """Gives the number of buffers."""
    backend, program = get_backend("cpu"), gx.make_jaxpr(f)(*arguments).program
    program.outputs = [atom for atom in dict.fromkeys(program.outputs) if atom not in program.inputs]
    lowering = code_cache.lower(program, backend, "guarded", ())
    kernel, contents = lowering.kernel, [*arguments, *fingerprint(program).external, *lowering.constants]
    kernel.arguments += take_temporaries(kernel.body)
    buffers = kernel.arguments + kernel.results
    contents += [None] * (len(buffers) - len(contents))
    executable = backend.load(backend.compile(kernel), lowering.result_types)
    for at_end in (True, False):
        with contextlib.ExitStack() as stack:
            table = [stack.enter_context(guarded(*pair, at_end)) for pair in zip(buffers, contents, strict=True)]
            ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(executable.entry)((ctypes.c_void_p * len(table))(*table))
    return len(buffers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0:1000", metavar="A:B", help="default: %(default)s")
    counts = []
    for seed in parser.parse_args().seeds:
        print(f"seed {seed}", end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
        program = generate(seed)
        for variant in filter(None, [program, reverse(program), batched(program)]):
            with gx.enable_x64(variant.x64):
                counts.append(run_guarded(*_load(variant)))
    print(f"No stray access in {len(counts)} programs with {sum(counts)} guarded buffers.")


if __name__ == "__main__":
    os.environ["GRADIX_NUM_THREADS"] = "1"
    faulthandler.enable()
    main()
