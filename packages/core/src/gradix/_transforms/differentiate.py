"""The public faces of forward and reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from gradix._base.dtypes import INEXACT
from gradix._base.pytree import PyTreeDef, broadcast_prefix, keystr, leaf_paths, tree_flatten
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._base.tree_nodes import Partial, register_pytree_node
from gradix._ir.debug_info import DebugInfo
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._primitives.elementwise import convert
from gradix._primitives.shape import zeros
from gradix._tracing import refinement
from gradix._tracing.array import Array, as_array, is_array_like, is_float0
from gradix._tracing.cells import Mutable, loaded, stored
from gradix._tracing.primitive import Tangent
from gradix._tracing.refinement import REFINED
from gradix._tracing.staging import replay
from gradix._transforms.flags import Flags, presence, present, spread
from gradix._transforms.functions import FlatCall, check_callable, instantiate
from gradix._transforms.gradient_refs import (
    DidntWant,
    DischargedCall,
    DontWant,
    GradRef,
    GradValue,
    require_references,
    store_derivatives,
)
from gradix._transforms.jvp import JVPTrace
from gradix._transforms.masks import unmasked
from gradix._transforms.split import SplitTrace, without_dead_code
from gradix._transforms.transpose import pull_back
from gradix._transforms.watch import as_one_operation


def push_forward(
    call: FlatCall, primals: Sequence[Array], tangents: Sequence[Tangent]
) -> tuple[list[Array], list[Tangent]]:
    """The results of a call and their tangents. Its auxiliary data loses any tangents."""
    with JVPTrace(call.info) as trace:
        results = trace.unpair(call(*map(trace.pair, primals, tangents)))
    if call.has_aux:
        leaves, tree = tree_flatten(call.aux)
        call.aux = tree.unflatten(trace.unpair(leaves)[0])
    return results


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A linear function of the leaves of a call's arguments, given the residuals that lead its program's inputs.

    Its last outputs are the last contents of the arguments that are `references`.
    """

    program: Program
    info: DebugInfo
    in_avals: Sequence[ArrayType]
    out_avals: Sequence[ArrayType]
    nonzero_inputs: Flags
    nonzero_outputs: Flags
    references: Sequence[int] = ()

    def backward(
        self, residuals: Sequence[Array], cotangents: Sequence[Tangent], running: Sequence[Tangent] | None = None
    ) -> list[Tangent]:
        """The cotangents of the arguments, added to those that are `running`."""
        sums = running and [*compress(running, self.nonzero_inputs)]
        arguments = [*residuals, *[None] * sum(self.nonzero_inputs)]
        wanted = [x for x, nonzero in zip(cotangents, self.nonzero_outputs, strict=True) if nonzero]
        program = self.program
        if REFINED:
            program = refinement.rules.transposable(program, [*compress(self.out_avals, self.nonzero_outputs)], wanted)
        found = as_one_operation(lambda: list(map(unmasked, pull_back(program, arguments, wanted, sums))))
        results = spread(self.nonzero_inputs, found)
        if REFINED:
            results = [x if x is None else refinement.rules.like(x, aval) for x, aval in zip(results, self.in_avals)]
        return [x if x is None else convert(x, aval.dtype, aval.weak_type) for x, aval in zip(results, self.in_avals)]

    @boundary
    def apply(self, residuals: Sequence[Any], *tangents: Any) -> Any:
        """The function that `linearize` returns."""
        given = _tangents(tangents, self._arguments_tree, self.in_avals, "linearize: the tangents", "the primals")
        leaves = tree_flatten(tangents)[0]
        require_references(leaves, self.references, self.in_avals, self.info)
        results = spread(self.nonzero_outputs, replay(self.program, [*map(as_array, residuals), *present(given)]))
        store_derivatives(results[self._result_count :], leaves, self.references, self.in_avals)
        assert self.info.out_tree is not None
        return self.info.out_tree.unflatten(map(instantiate, results[: self._result_count], self.out_avals))

    @boundary
    def apply_transposed(self, residuals: Sequence[Any], *cotangent: Any) -> tuple[Any, ...]:
        """The function that `vjp` and `linear_transpose` return."""
        if self.references:
            return self.apply_transposed_into(residuals, GradValue(), *cotangent)
        results = self.backward(list(map(as_array, residuals)), self._cotangents(cotangent))
        if self.info.transformation == "linear_transpose":
            return self._arguments_tree.unflatten(
                [zeros(a) if x is None else x for x, a in zip(results, self.in_avals)]
            )
        return self._arguments_tree.unflatten(map(instantiate, results, self.in_avals))

    @boundary
    def apply_transposed_into(self, residuals: Sequence[Any], targets: Any, *cotangent: Any) -> tuple[Any, ...]:
        """The function that `with_refs` returns."""
        leaves = broadcast_prefix(targets, self._arguments_tree, "with_refs", lambda x: isinstance(x, _TARGETS))
        require_references(leaves, self.references, self.in_avals, self.info)
        for position, x in enumerate(leaves):
            if not isinstance(x, _TARGETS) or (isinstance(x, Mutable) and not self._fits(x, position)):
                expected = f"a reference to {self.in_avals[position]}, `GradValue()` or `DontWant()`"
                name, found = self.info.argument_names[position], getattr(x, "aval", x)
                raise TypeError(located(f"with_refs: the entry for `{name}` must be {expected}, but got {found}."))
        contents = [x if isinstance(x, Array) else None for x in loaded(leaves)]
        cotangents = self._cotangents(cotangent) + [contents[position] for position in self.references]
        running = [None if position in self.references else x for position, x in enumerate(contents)]
        results = self.backward(list(map(as_array, residuals)), cotangents, running)
        bound = [position for position, x in enumerate(leaves) if isinstance(x, Mutable)]
        store_derivatives([results[position] for position in bound], leaves, bound, self.in_avals)
        return self._arguments_tree.unflatten(
            GradRef() if isinstance(x, Mutable) else DidntWant() if isinstance(x, DontWant) else instantiate(dx, aval)
            for x, dx, aval in zip(leaves, results, self.in_avals)
        )

    def _fits(self, reference: Mutable, position: int) -> bool:
        return reference.aval.inner_aval.matches(self.in_avals[position])

    @property
    def _result_count(self) -> int:
        return len(self.out_avals) - len(self.references)

    def _cotangents(self, cotangent: Sequence[Any]) -> list[Tangent]:
        info = self.info
        result = f"the result of `{info.function_name}`"
        if len(cotangent) != 1:
            problem = f"The function that {info.transformation} returns takes one argument, shaped like {result}"
            raise TypeError(located(f"{problem}, but got {len(cotangent)}. Pass several cotangents as one tuple."))
        assert info.out_tree is not None
        what, exact = f"{info.transformation}: the cotangent", info.transformation == "linear_transpose"
        error = TypeError if exact else ValueError
        avals = self.out_avals[: self._result_count]
        return _tangents(cotangent[0], info.out_tree, avals, what, result, error, error, integers_count=exact)

    @property
    def _arguments_tree(self) -> PyTreeDef:
        return self.info.in_tree.children()[0]

    def bound(self, method: Callable[..., Any], residuals: Sequence[Array], kind: type[Partial] = Partial) -> Any:
        """One of the two functions as a pytree, whose leaves are the residuals that it needs."""
        program, needed = without_dead_code(self.program, residuals)
        return kind(method.__get__(replace(self, program=program)), needed)


_TARGETS = (Mutable, GradValue, DontWant)


class VJP(Partial):
    """The function that `vjp` returns."""

    def with_refs(self, *targets: Any) -> Partial:
        """The same function, but it adds an argument's gradient to a reference, if one is given in its position.

        `ad.GradValue()` asks for the usual result instead, and `ad.DontWant()` for none. For an argument that is itself
        a reference, the one given holds the cotangent of its last contents, and ends with that of its first.
        """
        return Partial(self.func.__self__.apply_transposed_into, *self.args, targets)  # type: ignore[attr-defined]


register_pytree_node(VJP, lambda function: (function.args, function.func), lambda func, args: VJP(func, *args))


def linearize_flat(call: FlatCall, primals: Sequence[Array]) -> tuple[list[Array], LinearMap, list[Array]]:
    """The results of a call, its derivative, and the derivative's residuals."""
    with SplitTrace(call.info) as later:
        inputs: list[Tangent] = [later.new_input(x.aval) if x.aval.dtype in INEXACT else None for x in primals]
        results, tangents = push_forward(call, primals, inputs)
    for position, result in enumerate(results):
        if later.is_unknown(result):
            problem = f"{call.describe_result(position)} depends on a tangent, so it cannot be computed first"
            fix = "A custom JVP rule must compute its primal result from the primals alone."
            raise ValueError(located(f"{call.info.transformation}: {problem}. {fix}"))
    program, residuals = later.finish(present(tangents))
    avals = [x.aval for x in primals], [x.aval for x in results]
    return results, LinearMap(program, call.info, *avals, presence(inputs), presence(tangents)), residuals


def _linearized(call: DischargedCall) -> tuple[Any, LinearMap, list[Array]]:
    """`linearize_flat`, with the user's result. It updates the references among the arguments."""
    results, derivative, residuals = linearize_flat(call, call.arguments())
    result = call.result_tree(stored(results, call.leaves, call.reference_positions))
    return result, replace(derivative, references=call.reference_positions), residuals


def _tangents(
    given: Any,
    tree: PyTreeDef,
    avals: Sequence[ArrayType],
    what: str,
    like: str,
    shape_error: type[Exception] = ValueError,
    type_error: type[Exception] = ValueError,
    integers_count: bool = False,
) -> list[Tangent]:
    """The leaves of a user's tangents, checked against the types of their primals."""
    leaves, given_tree = tree_flatten(given)
    if given_tree != tree:
        raise type_error(located(f"{what} must have the tree structure of {like}, {tree}, but got {given_tree}."))
    tangents: list[Tangent] = []
    for position, (leaf, aval) in enumerate(zip(loaded(leaves), avals, strict=True)):
        tangent = leaf if is_float0(leaf) else as_array(leaf, what)
        counts = integers_count or aval.dtype in INEXACT
        if tangent.shape != aval.shape or (counts and tangent.dtype != aval.dtype):
            place = f" at {keystr(leaf_paths(tree)[position])}" if tree.skeleton else ""
            found = ArrayType(tangent.shape, tangent.dtype)
            error = shape_error if tangent.shape != aval.shape else type_error
            raise error(located(f"{what}{place} must have the shape and dtype of {like}, {aval}, but got {found}."))
        tangents.append(tangent if counts else None)
    return tangents


def _with_aux(call: FlatCall, *results: Any) -> Any:
    return (*results, call.aux) if call.has_aux else results


def refuse_reduce_axes(transformation: str, reduce_axes: Sequence[Any]) -> None:
    if reduce_axes:
        raise NotImplementedError(located(f"{transformation}: reduce_axes is not supported. Use `gradix.lax.psum`."))


@boundary
def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """The result of `fun(*primals)` and its derivative along `tangents`, by forward mode.

    Each tangent has the structure, shapes and dtypes of its primal, except that an integer's dtype is `float0`.
    With `has_aux`, `fun` returns a pair whose second part is not differentiated, and comes back as a third value.
    """
    check_callable("jvp", fun)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        kinds = f"{type(primals).__name__} and {type(tangents).__name__}"
        raise TypeError(located(f"jvp: primals and tangents must be tuples or lists of arguments, but got {kinds}."))
    call = DischargedCall("jvp", fun, primals, has_aux=has_aux).admitting_float0()
    arguments, tree = call.arguments(), call.arguments_tree
    avals = [x.aval for x in arguments]
    given = _tangents(tuple(tangents), tree, avals, "jvp: the tangents", "the primals", ValueError, TypeError)
    leaves, references = tree_flatten(tuple(tangents))[0], call.reference_positions
    require_references(leaves, references, avals, call.info)
    for position, leaf in enumerate(leaves):
        if given[position] is None and not is_float0(leaf):
            problem = f"{call.describe(position)} is {avals[position]}, so its tangent must have the dtype float0"
            raise TypeError(located(f"jvp: {problem}. Convert the argument to a float, or close over it."))
    results, slopes = push_forward(call, arguments, given)
    results = stored(results, call.leaves, references)
    store_derivatives(slopes[len(results) :], leaves, references, avals)
    filled = [instantiate(slope, result.aval) for slope, result in zip(slopes, results)]
    return _with_aux(call, call.result_tree(results), call.out_tree.unflatten(filled))


@boundary
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """The result of `fun(*primals)`, and a function from tangents of the primals to the tangent of the result.

    That function repeats none of the nonlinear work, and is a pytree of the values saved for it.
    """
    check_callable("linearize", fun)
    call = DischargedCall("linearize", fun, primals, has_aux=has_aux).admitting_float0()
    result, derivative, residuals = _linearized(call)
    return _with_aux(call, result, derivative.bound(LinearMap.apply, residuals))


@boundary
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Sequence[Any] = ()) -> Any:
    """The result of `fun(*primals)`, and a function from its cotangent to a tuple of the primals' cotangents.

    That function is a pytree of the values saved for the backward pass. Unlike in JAX, elementwise work on the
    side of a `where` that is not chosen never turns a cotangent into NaN. Its method `with_refs` sends gradients to
    references, which an argument that is a reference needs.
    """
    check_callable("vjp", fun)
    refuse_reduce_axes("vjp", reduce_axes)
    call = DischargedCall("vjp", fun, primals, has_aux=has_aux).admitting_float0()
    result, derivative, residuals = _linearized(call)
    return _with_aux(call, result, derivative.bound(LinearMap.apply_transposed, residuals, VJP))


@boundary
def linear_transpose(fun: Callable[..., Any], *primals: Any, reduce_axes: Sequence[Any] = ()) -> Callable[..., Any]:
    """The transpose of a linear function: it maps a value like the result to a tuple like the arguments.

    Only the shapes and dtypes of `primals` count. Complex values are not conjugated.
    """
    check_callable("linear_transpose", fun)
    refuse_reduce_axes("linear_transpose", reduce_axes)
    call = FlatCall("linear_transpose", fun, primals)
    avals = [_stand_in_type(call, position) for position in range(len(call.leaves))]
    with SplitTrace(call.info) as later:
        results = call(*map(later.new_input, avals))
    out_avals = [x.aval for x in results]
    if len({aval.dtype in INEXACT for aval in (*avals, *out_avals)}) > 1:
        problem = f"`{call.info.function_name}` maps {avals} to {out_avals}"
        raise TypeError(located(f"linear_transpose needs all floats or all integers, but {problem}."))
    program, residuals = later.finish(results)
    linear = LinearMap(program, call.info, avals, out_avals, (True,) * len(avals), (True,) * len(results))
    return linear.bound(LinearMap.apply_transposed, residuals)


def _stand_in_type(call: FlatCall, position: int) -> ArrayType:
    leaf = call.leaves[position]
    if not is_array_like(leaf) and hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        return as_array(np.zeros((), leaf.dtype)).aval.with_shape(tuple(leaf.shape))
    return call.argument(position).aval
