"""Vectors of bools."""

from __future__ import annotations

from collections.abc import Callable

from gradix_cpu.emit.function import I64, Function, Loop, Operand, constant, constant_vector, llvm_type
from gradix_cpu.target import Target


class Masks:
    """Bools for `width` lanes, of which the first `live` exist.

    Without mask registers a bool is held as an integer of all ones or zeros, as wide as the data.
    LLVM would pack a vector of `i1` into bytes and unpack it again wherever it crosses blocks.
    `None` stands for the mask of all live lanes.
    """

    def __init__(self, function: Function, target: Target, width: int, live: int, element_bytes: int) -> None:
        self.f, self.width, self.live = function, width, live
        self.type = llvm_type("i1" if target.has_mask_registers else f"i{8 * element_bytes}", width)
        self._register = width if target.has_mask_registers else target.vector_bytes // element_bytes

    def hold(self, bits: Operand) -> Operand:
        """The held form of a vector of `i1`."""
        if bits.constant is not None:
            return constant(self.type, -1 if bits.constant else 0)
        mask = self.f.cast("sext", bits, self.type)
        self.f.known[mask.name] = bits
        return mask

    def bits(self, mask: Operand) -> Operand:
        """The vector of `i1` that a held mask stands for."""
        if mask.type.bits == 1:
            return mask
        return self.f.known.get(mask.name) or self.f.compare("slt", mask, 0)

    def explicit(self, mask: Operand | None) -> Operand:
        return mask or constant_vector(self.type, [-(lane < self.live) for lane in range(self.width)])

    def both(self, mask: Operand | None, condition: Operand) -> Operand:
        if mask is None and self.live == self.width:
            return condition
        return self.f.binary("and", self.explicit(mask), condition)

    def blend(self, mask: Operand | None, x: Operand, y: Operand) -> Operand:
        if x is y or (mask is None and self.live == self.width):
            return x
        return self.f.select(self.bits(self.explicit(mask)), x, y)

    def any(self, mask: Operand) -> Operand:
        return self.f.compare("ne", self._packed(self._folded("or", mask)), 0)

    def all(self, mask: Operand) -> Operand:
        """Whether every live lane is set, given that no other is."""
        if self.live < self.width:
            return self.f.compare("eq", self._packed(mask), (1 << self.live) - 1)
        return self.f.compare("eq", self._packed(self._folded("and", mask)), -1)

    def for_each(self, mask: Operand | None, visit: Callable[[Operand], None]) -> None:
        """Emits a loop over the numbers of the set lanes, in order. There must be at least one."""
        f = self.f
        loop = Loop(f, [f.cast("zext", self._packed(mask), I64) if mask else constant(I64, (1 << self.live) - 1)])
        (pending,) = loop.values
        visit(f.intrinsic("cttz", I64, pending, "i1 true"))
        pending = f.binary("and", pending, f.binary("sub", pending, 1))
        loop.repeat([pending], f.compare("ne", pending, 0))

    def _folded(self, opcode: str, mask: Operand) -> Operand:
        while (half := mask.type.lanes // 2) >= self._register:
            mask = self.f.binary(opcode, *(self.f.shuffle(mask, mask, range(at, at + half)) for at in (0, half)))
        return mask

    def _packed(self, mask: Operand) -> Operand:
        return self.f.cast("bitcast", self.bits(mask), llvm_type(f"i{mask.type.lanes}", 0))
