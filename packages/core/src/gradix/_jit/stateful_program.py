"""Compiled programs that take references, as arguments or closed over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix._tracing.cells import Cell, RefType, loaded, stored


class StatefulProgram:
    """The program of values `pure` takes the contents of `cells`, and then arguments of the types `parameters`.

    Those of its inputs that are `written` are donated to it, so that it updates them in place.
    """

    def __init__(self, pure: Any, cells: Sequence[Cell], parameters: Sequence[Any], written: Sequence[int]) -> None:
        self._pure, self._cells, self._written = pure, cells, written
        self.backend, self.parameters, self.explain = pure.backend, list(parameters), pure.explain
        arrays = [k for k, aval in enumerate(parameters) if type(aval) is not RefType]
        self.forwarded = frozenset([k for k in arrays if len(cells) + k in pure.forwarded])

    def call(self, *arguments: Any) -> Sequence[Any] | None:
        """None unless the arguments have exactly the parameters' types, and should be computed with here."""
        if [getattr(x, "aval", None) for x in arguments] != self.parameters:
            return None
        operands = [*self._cells, *arguments]
        results = self._pure.call(*loaded(operands, self._written))
        return None if results is None else stored(results, operands, self._written)

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        operands = [*self._cells, *arguments]
        return stored(self._pure(loaded(operands, self._written)), operands, self._written)
