"""Stable sorting, by the kernels of `sort.cu`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from gradix.backend import Call
from gradix_cuda.driver import Stream
from gradix_cuda.libraries.routine import THREADS, Libraries, Routine, blocks_for
from gradix_cuda.libraries.vendor import c_ints

_TILE, _DIGITS, _DIGIT_BITS = 8 * THREADS, 16, 4


class Argsort(Routine):
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        (self.length,) = c_ints("sorting", self.arrays[-1].shape[-1])
        self.rows, self.tiles = self.arrays[-1].size // self.length, -(-self.length // _TILE)

    def temporaries(self) -> list[int]:
        if self.tiles == 1:
            return []
        return [*[4 * self.rows * self.length] * 3, 4 * self.rows * _DIGITS * (self.tiles + 1)]

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        return self._short_rows(libraries) if self.tiles == 1 else self._long_rows(libraries)

    def _keys(self, addresses: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The address and the width in bytes of each key, least significant first."""
        return reversed([(address, key.dtype.itemsize) for address, key in zip(addresses, self.arrays)])

    def _short_rows(self, libraries: Libraries) -> Callable[..., None]:
        sort, width = libraries.kernel("sort", "sort_short_rows"), 1 << (self.length - 1).bit_length()
        blocks = -(-self.rows * width // _TILE)

        def queue(stream: Stream, *addresses: int) -> None:
            *keys, order = addresses
            for done, key in enumerate(self._keys(keys)):
                sort(stream, blocks, *key, order, done, self.rows, self.length, width)

        return queue

    def _long_rows(self, libraries: Libraries) -> Callable[..., None]:
        names = "gather_words", "count_digits", "sum_counts", "move_by_digit"
        gather, count, total, move = (libraries.kernel("sort", name) for name in names)
        rows, length, tiles = self.rows, self.length, self.tiles

        def queue(stream: Stream, *addresses: int) -> None:
            *keys, order, words, spare_words, spare_order, counts = addresses
            # A word has an even number of digits, so it ends where it began.
            moves = itertools.cycle(
                [(words, order, spare_words, spare_order), (spare_words, spare_order, words, order)]
            )
            pieces = [(key, size, low) for key, size in self._keys(keys) for low in range(0, 8 * size, 32)]
            for done, (key, size, low) in enumerate(pieces):
                gather(stream, blocks_for(rows * length), key, size, order, done, rows, length, words, low)
                for shift in range(0, min(8 * size, 32), _DIGIT_BITS):
                    arguments = *next(moves), counts, length, tiles, shift
                    count(stream, rows * tiles, *arguments)
                    total(stream, rows * _DIGITS, *arguments)
                    move(stream, rows * tiles, *arguments)

        return queue
