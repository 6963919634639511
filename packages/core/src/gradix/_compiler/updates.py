"""Which results are new versions of operands, and so could take over their memory."""

from __future__ import annotations

from gradix._compiler.cost import REGISTER_LIMIT
from gradix._compiler.loop_axes import carries
from gradix._control.cond import Cond
from gradix._ir.program import Atom, Equation, Program
from gradix._primitives.indexing import Scatter


def updated_operands(equation: Equation) -> dict[int, int]:
    """The position of the operand that each such result updates, by the result's position."""
    primitive = equation.primitive
    if isinstance(primitive, Scatter):
        return {0: 0}
    if not primitive.programs:
        return {}
    if not isinstance(primitive, Cond):
        pairs = dict(enumerate(carries(equation)))
    else:
        pairs = {result: 1 + k for branch in primitive.branches for result, k in _passed_through(branch).items()}
    return {result: k for result, k in pairs.items() if equation.inputs[k].aval.size > REGISTER_LIMIT}


def _passed_through(program: Program) -> dict[int, int]:
    """For each output that is an input, perhaps updated, the position of that input."""

    def find() -> dict[int, int]:
        origins: dict[Atom, int] = {var: position for position, var in enumerate(program.inputs)}
        for equation in program.equations:
            for result, position in updated_operands(equation).items():
                if equation.inputs[position] in origins:
                    origins[equation.outputs[result]] = origins[equation.inputs[position]]
        return {result: origins[atom] for result, atom in enumerate(program.outputs) if atom in origins}

    return program.derived("passed_through", find)
