"""The IR verifier."""

from __future__ import annotations

from collections.abc import Sequence

from gradix._base.config import config
from gradix._base.dtypes import storage
from gradix._base.source import describe
from gradix._ir.program import Atom, Literal, Program, Var


class InvalidProgramError(AssertionError):
    """A pass built an ill-formed program, which is a fault in gradix."""


def verify(program: Program) -> None:
    """Checks scoping and types, in nested programs too."""
    program.derived("verified", lambda: _verify(program))


def checked(program: Program) -> Program:
    """The program, verified if the `enable_checks` option is on. Every pass returns through here."""
    if config.enable_checks:
        verify(program)
    return program


def _verify(program: Program) -> None:
    defined: set[Var] = set()

    def define(variables: Sequence[Var], where: str) -> None:
        for var in variables:
            if var in defined:
                raise InvalidProgramError(f"{where} defines {var} again")
            defined.add(var)

    def use(atoms: Sequence[Atom], where: str) -> None:
        for atom in atoms:
            if isinstance(atom, Literal):
                if (atom.value.shape, atom.value.dtype) != (atom.aval.shape, storage(atom.aval.dtype)):
                    raise InvalidProgramError(f"{where} has a literal that is not a {atom.aval}")
            elif atom not in defined:
                raise InvalidProgramError(f"{where} uses the undefined {atom}")

    define(program.inputs, "the parameter list")
    for equation in program.equations:
        where = equation.primitive.name
        use(equation.inputs, where)
        inferred = equation.primitive.result_types([atom.aval for atom in equation.inputs])
        declared = [var.aval for var in equation.outputs]
        if len(inferred) != len(declared) or not all(a.matches(b) for a, b in zip(inferred, declared, strict=True)):
            raise InvalidProgramError(f"{where} at {describe(equation.location)} gives {inferred}, not {declared}")
        for inner in equation.primitive.programs:
            verify(inner)
        define(equation.outputs, where)
    use(program.outputs, "the result list")
