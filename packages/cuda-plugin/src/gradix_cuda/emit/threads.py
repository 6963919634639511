"""Chooses how many threads a block has."""

from __future__ import annotations

from collections.abc import Mapping

from gradix.backend import Block, For, Lanes, Statement, While, inner_blocks
from gradix_cuda.emit.lanes import WARP, LaneLoop, most_steps

_MOST_THREADS = 256  # With more, a thread could not have all 255 registers.
# How many threads a large GPU runs at once, of a short kernel and of a long one, which takes most of the registers.
_RESIDENT, _RESIDENT_IF_LONG, _LONG_KERNEL = 1 << 18, 1 << 16, 1000
_ASSUMED_TRIPS = 16
_SHUFFLES, _BARRIER = 30, 8  # Their times, in statements.
_TOLERANCE = 1.15  # More threads also hide more of memory's latency, which the estimate leaves out.


def block_size(body: Block, loops: Mapping[Lanes, LaneLoop], blocks: int, length: int) -> int:
    """For a kernel of `length` statements. Threads that only a rare loop can use would keep other blocks waiting."""
    most = min(-(-max([loop.threads for loop in loops.values()], default=0) // WARP) * WARP, _MOST_THREADS)
    if not most:
        return 1
    resident = _RESIDENT_IF_LONG if length > _LONG_KERNEL else _RESIDENT

    def steps(statement: Statement, threads: int) -> float:
        inner = 1 + sum([steps(s, threads) for block in inner_blocks(statement) for s in block])
        if isinstance(statement, Lanes):
            loop, barrier = loops[statement], _BARRIER * (threads > WARP)
            combining = len(loop.reductions) * (_SHUFFLES + 4 * barrier)
            return inner * loop.width * -(-loop.threads // threads) + barrier + combining
        if isinstance(statement, For) and most_steps(statement.count) < 2**31:
            return inner * most_steps(statement.count)
        return inner * _ASSUMED_TRIPS if isinstance(statement, (For, While)) else inner

    times = {
        threads: sum([steps(statement, threads) for statement in body]) * max(blocks * threads / resident, 1)
        for threads in {most, *[size for size in (WARP, 2 * WARP, 4 * WARP) if size < most]}
    }
    return max(threads for threads, time in times.items() if time <= _TOLERANCE * min(times.values()))
