"""Programs as text."""

from __future__ import annotations

import textwrap
from typing import Any

from gradix._base.source import describe
from gradix._ir.program import Atom, Equation, Literal, Program, Var


def format_program(program: Program, debug_info: bool = False) -> str:
    """A readable listing; with `debug_info` it names arguments, results and source lines."""
    return _Printer(debug_info).program(program)


class _Printer:
    def __init__(self, debug_info: bool) -> None:
        self.debug_info = debug_info
        self.names: dict[Var, str] = {}

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Literal):
            return f"{atom.value if atom.aval.ndim == 0 else 'const'}:{atom.aval.str_short()}"
        if atom not in self.names:
            number, name = len(self.names), ""
            while number or not name:
                number, letter = divmod(number, 26)
                name = chr(ord("a") + letter) + name
            self.names[atom] = name
        return self.names[atom]

    def binder(self, var: Var) -> str:
        return f"{self.atom(var)}:{var.aval.str_short()}"

    def parameter(self, value: Any) -> str:
        if isinstance(value, Program):
            return "\n" + textwrap.indent(self.program(value), "  ") + "\n"
        if isinstance(value, tuple) and value and isinstance(value[0], Program):
            return "".join(map(self.parameter, value))
        return getattr(value, "__name__", None) or str(value)

    def equation(self, equation: Equation) -> str:
        results = " ".join(map(self.binder, equation.outputs))
        parameters = " ".join(f"{k}={self.parameter(v)}" for k, v in equation.primitive.parameters.items())
        head = equation.primitive.name + (f"[{parameters}]" if parameters else "")
        comment = f"  # {describe(equation.location)}" if self.debug_info and equation.location else ""
        return " ".join([results, "=", head, *map(self.atom, equation.inputs)]) + comment

    def program(self, program: Program) -> str:
        lines = [f"{{ lambda ; {' '.join(map(self.binder, program.inputs))}. let"]
        lines += [textwrap.indent(self.equation(equation), "    ") for equation in program.equations]
        results = ", ".join(map(self.atom, program.outputs))
        lines.append(f"  in ({results}{',' if len(program.outputs) == 1 else ''}) }}")
        if self.debug_info and (info := program.debug_info):
            arguments = list(zip(reversed(program.inputs), reversed(info.argument_names), strict=False))[::-1]
            named = [*arguments, *zip(program.outputs, info.result_paths, strict=False)]
            lines = [f"# {info}", *(f"# {self.atom(atom)}: {name}" for atom, name in named), *lines]
        return "\n".join(lines)
