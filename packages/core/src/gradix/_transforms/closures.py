"""Turning what a function closes over into explicit values, which custom rules can then deal with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradix._base.pytree import PyTreeDef, tree_flatten, tree_structure
from gradix._base.source import located
from gradix._base.tree_nodes import Partial
from gradix._ir.program import Program
from gradix._tracing.array import Array, as_array
from gradix._tracing.staging import replay, stage
from gradix._transforms.custom_vjp import custom_vjp
from gradix._transforms.functions import FlatCall, check_callable, pair, wraps


class _Converted(NamedTuple):
    """A traced function that takes its own arguments and then the tracers that it closed over."""

    program: Program
    in_tree: PyTreeDef
    out_tree: PyTreeDef
    captured_count: int

    def __call__(self, *args: Any) -> Any:
        count = len(args) - self.captured_count
        leaves, tree = tree_flatten(args[:count])
        arrays = [as_array(x) for x in (*args[count:], *leaves)]
        expected = self.program.in_avals
        if tree != self.in_tree or not all(x.aval.matches(aval) for x, aval in zip(arrays, expected)):
            example = self.in_tree.unflatten(expected[self.captured_count :])
            problem = f"must get arguments like its examples, {example}, then the {self.captured_count} hoisted values"
            raise TypeError(located(f"A function from closure_convert {problem}."))
        return self.out_tree.unflatten(replay(self.program, arrays))


def closure_convert(fun: Callable[..., Any], *example_args: Any) -> tuple[Callable[..., Any], list[Array]]:
    """A pair `(converted, hoisted)` such that `converted(*args, *hoisted)` is `fun(*args)`, and has no closure.

    `args` must have the structure, shapes and dtypes of the examples. All traced values are hoisted, integers too.
    """
    check_callable("closure_convert", fun)
    call = FlatCall("closure_convert", fun, example_args)
    program, captured = stage(call, [x.aval for x in call.arguments()], call.info)
    return _Converted(program, call.arguments_tree, call.out_tree, len(captured)).__call__, captured


class custom_gradient(custom_vjp):
    """Decorates a function that returns `(result, pullback)`, where `pullback` maps a cotangent to the arguments'."""

    def __init__(self, fun: Callable[..., Any]) -> None:
        check_callable("custom_gradient", fun)

        def evaluate(*args: Any) -> tuple[Any, Any]:
            return pair(fun(*args), "A function decorated with custom_gradient", "(result, pullback)")

        def forward(*args: Any) -> tuple[Any, Partial]:
            result, pullback = evaluate(*args)
            converted, hoisted = closure_convert(pullback, result)

            def pull_back(hoisted: Sequence[Array], cotangent: Any) -> Any:
                cotangents = converted(cotangent, *hoisted)
                alone = len(args) == 1 and tree_structure(cotangents) == tree_structure(args[0])
                return (cotangents,) if alone else cotangents

            return result, Partial(pull_back, hoisted)

        super().__init__(wraps(fun)(lambda *args: evaluate(*args)[0]))
        self.defvjp(forward, lambda pullback, cotangent: pullback(cotangent))

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The pullback comes from the function itself, so an argument left at its default needs no cotangent."""
        return super()._by_position(args, kwargs) if kwargs else args
