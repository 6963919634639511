"""Functions with a reverse-mode rule of their own."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, NoReturn

import numpy as np

from gradix._base.dtypes import INEXACT
from gradix._base.pytree import PyTreeDef, broadcast_prefix, tree_flatten, tree_map
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives.check import check
from gradix._primitives.elementwise import eq
from gradix._primitives.reduction import Reduce
from gradix._primitives.shape import zeros
from gradix._tracing.array import Array, as_array, is_float0
from gradix._tracing.cells import Cell, Mutable
from gradix._tracing.primitive import BatchAxis, Primitive, Tangent
from gradix._transforms.backward_state import RunsBackwardRule
from gradix._transforms.batching import stack_all
from gradix._transforms.custom import (
    CustomApplication,
    CustomFunction,
    as_tangent,
    batch_optional,
    call_with_closure,
    reachable,
)
from gradix._transforms.flags import Flags, merge, partition, presence, present, spread
from gradix._transforms.functions import FlatCall, call_user_code, pair
from gradix._transforms.mapped_references import revived


@dataclass(frozen=True)
class CustomVJPPrimal:
    """An argument as a forward rule with `symbolic_zeros=True` sees it, with whether it is being differentiated."""

    value: Any
    perturbed: bool


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """A tree of `CustomVJPPrimal` with each replaced by its value."""
    return tree_map(lambda leaf: leaf.value, tree)


class custom_vjp(CustomFunction):
    """Decorates a function so that `defvjp` can set its reverse-mode derivative. It then has no forward mode.

    The arguments named by `nondiff_argnums` or `nondiff_argnames` may be any values, and are not differentiated.
    """

    fwd: Callable[..., Any] | None = None
    bwd: Callable[..., Any] | None = None
    symbolic_zeros = False

    def defvjp(
        self,
        fwd: Callable[..., Any],
        bwd: Callable[..., Any],
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Sets `fwd(*args) -> (result, residuals)` and `bwd(*nondiff_args, residuals, cotangent) -> cotangents`.

        `bwd` returns a tuple with an entry for each differentiable argument, where None stands for zero. With
        `symbolic_zeros`, `fwd` gets each leaf as a `CustomVJPPrimal`, and `bwd` may get a `SymbolicZero`. Residuals
        that nothing uses are always pruned, so both values of `optimize_remat` give the same code.
        """
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros

    def application(self, call: FlatCall, static: Sequence[Any]) -> CustomApplication:
        if self.fwd is None or self.bwd is None:
            raise AttributeError(located(f"No VJP defined for custom_vjp function {self.name}. Call its `defvjp`."))
        return _Application(call, static, [self.fwd, self.bwd], self.symbolic_zeros)


class _Application(CustomApplication):
    def differentiate(
        self, primals: Sequence[Array], tangents: Sequence[Tangent], closure: Sequence[Array]
    ) -> tuple[list[Array], list[Tangent]]:
        call, perturbed = self.call, presence(tangents)
        who = f"The forward rule of `{call.info.function_name}`"
        args, _ = call.rebuild(list(map(CustomVJPPrimal, primals, perturbed)) if self.symbolic_zeros else primals)
        result, saved = pair(call_user_code(self.rules[0], *args), who, "(result, residuals)")
        results = self.rule_results(result, who)
        leaves, saved_tree = tree_flatten(saved)
        is_array = [
            isinstance(leaf, Array) or (isinstance(leaf, np.ndarray) and not is_float0(leaf)) for leaf in leaves
        ]
        constants, arrays = partition(leaves, is_array)
        in_avals, out_avals = [x.aval for x in primals], [x.aval for x in results]
        inexact = [aval.dtype in INEXACT for aval in out_avals]

        def backward(*inputs: Tangent) -> list[Tangent]:
            residuals = saved_tree.unflatten(merge(is_array, constants, inputs))
            cotangents = map(self.shown, spread(inexact, inputs[sum(is_array) :]), out_avals)
            returned = call_user_code(self.rules[1], *self.static, residuals, call.out_tree.unflatten(cotangents))
            return list(compress(self._cotangents(returned, call.arguments_tree, in_avals), perturbed))

        closure = [x for x in closure if not isinstance(x, Cell)]  # Those are read when the rule runs.

        def backward_with_closure(*inputs: Any) -> list[Tangent]:
            rule = functools.partial(self._with_references, backward, constants) if self.has_references else backward
            return call_with_closure(rule, closure, inputs[: len(closure)], inputs[len(closure) :])

        residuals = [*closure, *map(as_array, arrays)]
        transposed = backward if self.staged_types is None else backward_with_closure
        linear = CustomLinear(call.info.function_name, transposed, len(residuals), tuple(compress(out_avals, inexact)))
        return results, spread(inexact, linear(*residuals, *present(tangents)))

    def _with_references(self, backward: Callable[..., Any], residuals: Sequence[Any], *inputs: Tangent) -> Any:
        with contextlib.ExitStack() as revivals:
            for x in reachable([residuals, self.static, self.rules[1]]):
                if isinstance(x, Mutable):
                    revivals.enter_context(revived(x.cell))
            _refuse_ended_references(residuals, self.call.info.function_name)
            return backward(*inputs)

    def _cotangents(self, returned: Any, tree: PyTreeDef, avals: Sequence[ArrayType]) -> list[Tangent]:
        info = self.call.info
        who = f"the backward rule of `{info.function_name}`"
        try:
            if not isinstance(returned, (tuple, list)):
                raise ValueError
            leaves = broadcast_prefix(tuple(returned), tree, who)
            if len(present(leaves)) != len(tree_flatten(returned)[0]):  # Only None may stand for a whole subtree.
                raise ValueError
        except ValueError:
            problem = f"must return a tuple with a cotangent or None for each argument, of the structure {tree}"
            raise TypeError(located(f"custom_vjp: {who} {problem}, but gave {tree_flatten(returned)[1]}.")) from None

        def describe(position: int) -> str:
            return f"The cotangent of `{info.argument_names[position]}` from {who}"

        return [as_tangent(leaves[i], aval, functools.partial(describe, i), ValueError) for i, aval in enumerate(avals)]


def _refuse_ended_references(residuals: Sequence[Any], name: str) -> None:
    for x in residuals:
        if isinstance(x, Mutable) and x.cell.owner.finished:
            scope = x.cell.owner.debug_info or "its function"
            problem = f"ends with {scope}, before the backward rule of `{name}` runs"
            fix = "Make it outside, and let the function close over it rather than take it as an argument."
            raise NotImplementedError(located(f"{x.cell} {problem}. {fix}"))


@dataclass(frozen=True)
class CustomLinear(RunsBackwardRule):
    """A linear function of the operands after the residuals, of which only the transpose is known.

    `backward` maps the residuals and the cotangents to the cotangents of those operands.
    """

    multiple_results: ClassVar[bool] = True
    label: str
    backward: Callable[..., list[Tangent]]
    residual_count: int
    results: tuple[ArrayType, ...]

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return list(self.results)

    @property
    def _refusal(self) -> str:
        problem = f"can't apply forward-mode autodiff (jvp) to a custom_vjp function, and `{self.label}` is one"
        return f"{problem}. Use reverse mode, or give it a rule with `custom_jvp` instead."

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        """Only the value at zero is known. Reverse mode needs it after a custom JVP rule that gives zeros."""
        if any(x.any() for x in operands[self.residual_count :]):
            raise TypeError(located(self._refusal))
        return [np.zeros(aval.shape, aval.dtype) for aval in self.results]

    def decompose(self, *operands: Array) -> list[Array]:
        for x in operands[self.residual_count :]:
            check(Reduce("and", tuple(range(x.ndim)))(eq(x, 0)), self._refusal, exception=TypeError)
        return list(map(zeros, self.results))

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> NoReturn:
        raise TypeError(located(self._refusal))

    def transpose(self, cotangent: Sequence[Tangent], *operands: Any) -> list[Tangent]:
        return [*[None] * self.residual_count, *self.backward(*operands[: self.residual_count], *cotangent)]

    def lending(self, cells: Sequence[Cell]) -> Primitive:
        def with_last_contents(*inputs: Tangent) -> list[Tangent]:
            return [*self.backward(*inputs), *[cell.load() for cell in cells]]

        def backward(*inputs: Any) -> list[Tangent]:
            own, contents = inputs[: -len(cells)], inputs[-len(cells) :]
            return call_with_closure(with_last_contents, cells, contents, own, cells)

        return replace(self, backward=backward, results=(*self.results, *[cell.aval for cell in cells]))

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        count, everything = self.residual_count, (True,) * len(self.results)
        # The transpose of these copies sums the cotangent of a tangent that the examples share.
        tangents = stack_all(operands[count:], batched[count:], axis.size)
        mapped, wanted = (*batched[:count], *everything), (True,) * len(tangents)

        def backward(*inputs: Tangent) -> list[Tangent]:
            return batch_optional(self.backward, axis, inputs, mapped, wanted)

        results = tuple([aval.with_shape((axis.size, *aval.shape)) for aval in self.results])
        return CustomLinear(self.label, backward, count, results)(*operands[:count], *tangents), everything
