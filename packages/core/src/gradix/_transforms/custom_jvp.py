"""Functions with a forward-mode rule of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradix._base.pytree import tree_flatten, tree_map
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array, as_array, is_float0
from gradix._tracing.primitive import Tangent
from gradix._transforms.custom import CustomApplication, CustomFunction, SymbolicZero, as_tangent
from gradix._transforms.functions import FlatCall, Function, call_user_code, instantiate, pair


class custom_jvp(CustomFunction):
    """Decorates a function so that `defjvp` can set its derivative, which reverse mode then transposes.

    The arguments named by `nondiff_argnums` or `nondiff_argnames` may be any values, and are not differentiated.
    """

    jvp: Callable[..., Any] | None = None
    symbolic_zeros = False

    def defjvp(self, jvp: Function, symbolic_zeros: bool = False) -> Function:
        """Sets the rule `jvp(*nondiff_args, primals, tangents) -> (result, tangent)`, linear in the tangents.

        With `symbolic_zeros`, a tangent that is known to be zero arrives as a `SymbolicZero` and not as an array.
        """
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Sets one rule `(tangent, result, *primals) -> term` for each argument. None stands for a zero term."""
        if self.nondiff_argnums:
            raise TypeError(located("custom_jvp: defjvps cannot be used with nondiff_argnums. Use defjvp."))

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            if len(jvps) != len(primals):
                raise TypeError(
                    located(f"defjvps got {len(jvps)} rules, but `{self.name}` has {len(primals)} arguments.")
                )
            result = self(*primals)
            pairs = [(rule, tangent) for rule, tangent in zip(jvps, tangents) if rule and not _is_zero(tangent)]
            terms = [rule(tree_map(_as_array_of_zeros, tangent), result, *primals) for rule, tangent in pairs]
            return result, tree_map(_total, result, *terms)

        self.defjvp(jvp, symbolic_zeros=True)

    def application(self, call: FlatCall, static: Sequence[Any]) -> CustomApplication:
        if self.jvp is None:
            raise AttributeError(located(f"No JVP defined for custom_jvp function {self.name}. Call its `defjvp`."))
        return _Application(call, static, [self.jvp], self.symbolic_zeros)


def _is_zero(tangent: Any) -> bool:
    return all(isinstance(leaf, SymbolicZero) for leaf in tree_flatten(tangent)[0])


def _as_array_of_zeros(tangent: Any) -> Any:
    return instantiate(None, tangent.aval) if isinstance(tangent, SymbolicZero) else tangent


def _total(result: Array, *terms: Any) -> Any:
    total = None
    for term in terms:
        total = ops.add_tangents(total, None if is_float0(term) else as_array(term))
    return SymbolicZero(result.aval) if total is None else total


class _Application(CustomApplication):
    def differentiate(
        self, primals: Sequence[Array], tangents: Sequence[Tangent], closure: Sequence[Array]
    ) -> tuple[list[Array], list[Tangent]]:
        call, tree = self.call, self.call.arguments_tree
        who = f"The custom JVP rule of `{call.info.function_name}`"
        given = [self.shown(tangent, x.aval) for tangent, x in zip(tangents, primals)]
        arguments = tree.unflatten(call.with_references(primals))
        returned = call_user_code(self.rules[0], *self.static, arguments, tree.unflatten(given))
        result, tangent = pair(returned, who, "(primal result, tangent result)")
        results = self.rule_results(result, who)
        slopes, slopes_tree = tree_flatten(tangent)
        if slopes_tree != call.out_tree:
            problem = f"must give primal and tangent results of one structure, but gave {call.out_tree}"
            raise TypeError(located(f"{who} {problem} and {slopes_tree}."))
        what = lambda: f"A tangent from the custom JVP rule of `{call.info.function_name}`"
        return results, [as_tangent(slope, x.aval, what, TypeError) for slope, x in zip(slopes, results)]
