"""Chooses the residuals of a loop or a branch: the cheapest set from which cheap operations give all the others.

That is a minimum cut, by vertices, between the residuals and the values that are costly to compute again.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

from gradix._ir.program import Atom, Equation, Program, Var
from gradix._primitives.indexing import Gather
from gradix._primitives.shape import Concatenate, Pad
from gradix._transforms.residuals import is_cheap, recompute

_SINK = "sink"
_INDEX_MAPS = (Concatenate, Gather, Pad)


def cheapest_residuals(known: Program, residual_count: int, price: Callable[[Var], int]) -> tuple[Program, Program]:
    """`known` with the residuals of least total price, and the program from those to the ones that it had.

    Of all the cheapest sets it takes the one that recomputes least.
    """
    residuals = known.outputs[len(known.outputs) - residual_count :]
    cheap = {eq.outputs[0]: eq for eq in known.equations if is_cheap(eq) or isinstance(eq.primitive, _INDEX_MAPS)}
    network = _network(residuals, cheap, price)
    for var in residuals:
        network.saturate((var, "needed"))
    return recompute(known, residual_count, lambda eq: (eq.outputs[0], "computed") in network.cut_off)


def _network(residuals: Sequence[Atom], cheap: dict[Var, Equation], price: Callable[[Var], int]) -> _Network:
    """A value that is needed is either saved, which cuts its edge, or computed, which needs its operands."""
    network, pending, seen = _Network(), list(residuals), set()
    while pending:
        var = pending.pop()
        if type(var) is Var and var not in seen:
            seen.add(var)
            network.room[var, "needed"][var, "computed"] = price(var)
            if var in cheap:
                pending += cheap[var].inputs
                network.room[var, "computed"].update({(atom, "needed"): math.inf for atom in cheap[var].inputs})
            else:
                network.room[var, "computed"][_SINK] = math.inf
    return network


class _Network:
    """Maximum flow by shortest augmenting paths. A search that fails is never repeated, which keeps it near linear."""

    def __init__(self) -> None:
        self.room: dict[Hashable, dict[Hashable, float]] = collections.defaultdict(dict)
        self.cut_off: set[Hashable] = set()  # Reached from a source, with no way left to the sink.

    def saturate(self, source: Hashable) -> None:
        while edges := self._path_from(source):
            flow = min([self.room[tail][head] for tail, head in edges])
            for tail, head in edges:
                self.room[tail][head] -= flow
                self.room[head][tail] = self.room[head].get(tail, 0) + flow

    def _path_from(self, source: Hashable) -> list[tuple[Hashable, Hashable]]:
        previous, queue = {source: source}, [source]
        for node in queue:
            for neighbour, room in self.room[node].items():
                if room and neighbour not in previous and neighbour not in self.cut_off:
                    previous[neighbour] = node
                    queue.append(neighbour)
            if _SINK in previous:
                path: list[Hashable] = [_SINK]
                while path[-1] != source:
                    path.append(previous[path[-1]])
                return list(pairwise(reversed(path)))
        self.cut_off.update(previous)
        return []
