"""Once the devices are a dimension, a sum across them joins the product or the reduction that makes its terms.

The terms, each as large as the whole gradient of a shared weight, are then never stored.
"""

from __future__ import annotations

import collections
from dataclasses import replace
from typing import Any

from gradix._ir.program import Atom, Equation, Program
from gradix._ir.prune import prune
from gradix._primitives.dot import Dot
from gradix._primitives.reduction import Reduce


def with_fused_sums(program: Program) -> Program:
    uses = collections.Counter(
        [*program.outputs, *[atom for equation in program.equations for atom in equation.inputs]]
    )
    makers: dict[Atom, Equation] = {}  # Of the values that are read once.
    equations = []
    for equation in program.equations:
        primitive = equation.primitive
        if primitive.programs:
            equation = replace(equation, primitive=primitive.with_programs([*map(with_fused_sums, primitive.programs)]))
        elif isinstance(primitive, Reduce) and (maker := makers.get(equation.inputs[0])):
            fused = _fused(primitive, maker)
            equation = replace(maker, primitive=fused, outputs=equation.outputs) if fused else equation
        makers.update({var: equation for var in equation.outputs if uses[var] == 1})
        equations.append(equation)
    return prune(Program(program.inputs, equations, program.outputs, program.debug_info))[0]


def _fused(reduce: Reduce, maker: Equation) -> Dot | Reduce | None:
    first = maker.primitive
    if not isinstance(first, (Dot, Reduce)) or reduce.combiner != getattr(first, "combiner", "add"):
        return None
    labels: Any = first.axes(*[atom.aval for atom in maker.inputs]).results[0]
    summed = [labels[dimension] for dimension in reduce.over]
    if isinstance(first, Reduce):
        return replace(first, over=tuple(sorted([*first.over, *summed])))
    kept = tuple([label for label in first.out if label not in summed])
    return replace(first, out=kept) if set(summed) <= set(first.lhs) & set(first.rhs) else None
