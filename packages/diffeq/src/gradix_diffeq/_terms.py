"""The terms of an equation dy = f(t, y, args) dx(t): a vector field, a control, and how the two are multiplied."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import gradix as gx
import gradix.numpy as gnp
from gradix.struct import Module
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian.increments import AbstractBrownianIncrement
from gradix_diffeq._path import AbstractPath
from gradix_diffeq._trees import PyTree, Scalar

Field = TypeVar("Field")
Control = TypeVar("Control")
Terms = TypeVar("Terms")
VectorField = Callable[[Scalar, PyTree, PyTree], PyTree]


class AbstractTerm(Module, Generic[Field, Control]):
    """One term of an equation. Solvers see the equation only through these methods."""

    @abstractmethod
    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        """The vector field at time `t` and state `y`."""

    @abstractmethod
    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> PyTree:
        """The increment of the control from `t0` to `t1`."""

    @abstractmethod
    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        """The change of state that a value of the field makes under an increment. It is linear in each."""

    def vf_prod(self, t: Scalar, y: PyTree, args: PyTree, control: PyTree) -> PyTree:
        """`prod(vf(t, y, args), control)`. Override it if the product can be had without the field."""
        return self.prod(self.vf(t, y, args), control)

    def is_vf_expensive(self, t0: Scalar, t1: Scalar, y: PyTree, args: PyTree) -> bool:
        """Whether solvers should call `vf_prod` alone, and so keep no value of the field between steps."""
        return False


class ODETerm(AbstractTerm):
    """The term `vector_field(t, y, args) dt`. The field's result has the structure of `y` and broadcasts to it."""

    vector_field: VectorField

    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        field = self.vector_field(t, y, args)
        if (given := gx.tree.structure(field)) != (needed := gx.tree.structure(y)):
            raise ValueError(
                f"ODETerm: the vector field must return a pytree with the structure of the state, {needed}, but it "
                f"returned {given}."
            )
        return gx.tree.map(_like_state, field, y)

    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> Scalar:
        return t1 - t0

    def prod(self, vf: PyTree, control: Scalar) -> PyTree:
        return trees.scale(control, vf)


def _like_state(field: Any, state: Any) -> gx.Array:
    dtype, shape = gnp.result_type(state), gnp.shape(state)
    if gnp.result_type(field, state) != dtype:
        raise ValueError(
            f"ODETerm: the vector field returned {gnp.result_type(field)} for a state of {dtype}, which cannot hold "
            "it. Give y0 the wider dtype, or convert the field's result."
        )
    given = gnp.shape(field)
    if len(given) > len(shape) or any(size not in (1, full) for size, full in zip(given[::-1], shape[::-1])):
        raise ValueError(f"ODETerm: the vector field returned shape {given} for a state of shape {shape}.")
    return gnp.broadcast_to(gnp.asarray(field, dtype), shape)


class _IncrementPath(AbstractPath):
    """A control that is given as a function of an interval."""

    increment: Callable[[Scalar, Scalar], PyTree]

    @property
    def t0(self) -> float:
        return -gnp.inf

    @property
    def t1(self) -> float:
        return gnp.inf

    def evaluate(self, t0: Scalar, t1: Scalar | None = None, left: bool = True) -> PyTree:
        return self.increment(t0, t1)


def _is_operator(field: Any) -> bool:
    return callable(getattr(field, "mv", None))


class ControlTerm(AbstractTerm[Field, Control]):
    """The term `vector_field(t, y, args) dx(t)` of a stochastic or controlled equation.

    `control` is a path, or a function from `(t0, t1)` to an increment. Leaf by leaf, the last axes of the field are
    contracted with all the axes of the increment. The field may instead return a linear operator: any pytree with a
    method `mv(increment)`.
    """

    vector_field: VectorField
    control: AbstractPath

    def __init__(
        self: ControlTerm[Any, Any],
        vector_field: VectorField,
        control: AbstractPath | Callable[[Scalar, Scalar], PyTree],
    ) -> None:
        if not isinstance(control, AbstractPath) and not callable(control):
            raise ValueError(
                f"ControlTerm: control must be a path or a function of (t0, t1), but it is a {type(control).__name__}."
            )
        self.vector_field = vector_field
        self.control = control if isinstance(control, AbstractPath) else _IncrementPath(control)

    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        return self.vector_field(t, y, args)

    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> PyTree:
        return self.control.evaluate(t0, t1, **kwargs)

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        if _is_operator(vf):
            return vf.mv(control)
        if (given := gx.tree.structure(vf)) != (needed := gx.tree.structure(control)):
            raise ValueError(
                f"ControlTerm: the vector field must have the structure of the control, {needed}, but it has {given}."
            )
        return gx.tree.map(_contract, vf, control)

    def vf_prod(self, t: Scalar, y: PyTree, args: PyTree, control: PyTree) -> PyTree:
        change = self.prod(self.vf(t, y, args), control)
        if (given := gx.tree.map(gnp.shape, change)) != (needed := gx.tree.map(gnp.shape, y)):
            raise ValueError(
                f"ControlTerm: the vector field times the control has shape {given}, but the state has shape {needed}. "
                "The field needs the state's axes followed by the control's; for diagonal noise, return `diag(g)`."
            )
        return change

    def to_ode(self) -> ODETerm:
        """The same term as `f(t, y, args) x'(t) dt`, for a control that has a derivative."""
        return ODETerm(_AlongControl(self))


def _contract(field: Any, increment: Any) -> gx.Array:
    shape, axes = gnp.shape(field), gnp.ndim(increment)
    if axes > len(shape) or shape[len(shape) - axes :] != gnp.shape(increment):
        raise ValueError(
            f"ControlTerm: the vector field has shape {shape}, which does not end in the control's shape "
            f"{gnp.shape(increment)}."
        )
    return gnp.tensordot(field, increment, axes) if axes else gnp.multiply(field, increment)


class _AlongControl(Module):
    term: ControlTerm

    def __call__(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        return self.term.vf_prod(t, y, args, self.term.control.derivative(t))


class MultiTerm(AbstractTerm, Generic[Terms]):
    """A sum of terms. Its field and its control are tuples, with an entry for each term."""

    terms: tuple[AbstractTerm, ...]

    def __init__(self: MultiTerm[Any], *terms: AbstractTerm) -> None:
        self.terms = terms

    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> tuple[PyTree, ...]:
        return tuple(term.vf(t, y, args) for term in self.terms)

    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> tuple[PyTree, ...]:
        return tuple(term.contr(t0, t1, **kwargs) for term in self.terms)

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return trees.add(*(term.prod(f, dx) for term, f, dx in zip(self.terms, vf, control)))

    def vf_prod(self, t: Scalar, y: PyTree, args: PyTree, control: PyTree) -> PyTree:
        return trees.add(*(term.vf_prod(t, y, args, dx) for term, dx in zip(self.terms, control)))

    def is_vf_expensive(self, t0: Scalar, t1: Scalar, y: PyTree, args: PyTree) -> bool:
        return any(term.is_vf_expensive(t0, t1, y, args) for term in self.terms)


class DirectedTerm(AbstractTerm):
    """A term on the solver's clock, `direction * t`, which runs forward even if the equation's time runs backward."""

    term: AbstractTerm
    direction: Scalar  # 1 or -1

    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        return self.term.vf(t * self.direction, y, args)

    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> PyTree:
        increment = self.term.contr(*self._interval(t0, t1), **kwargs)
        if isinstance(increment, AbstractBrownianIncrement):
            return increment.oriented(self.direction)
        return trees.scale(self.direction, increment)

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return self.term.prod(vf, control)

    def vf_prod(self, t: Scalar, y: PyTree, args: PyTree, control: PyTree) -> PyTree:
        return self.term.vf_prod(t * self.direction, y, args, control)

    def is_vf_expensive(self, t0: Scalar, t1: Scalar, y: PyTree, args: PyTree) -> bool:
        return self.term.is_vf_expensive(*self._interval(t0, t1), y, args)

    def _interval(self, t0: Scalar, t1: Scalar) -> tuple[Scalar, Scalar]:
        """The same interval in the equation's time, earlier end first, as controls need it."""
        return trees.where(self.direction == 1, (t0, t1), (-t1, -t0))


def is_term(node: Any) -> bool:
    return isinstance(node, AbstractTerm)


def directed(terms: PyTree, direction: Scalar) -> PyTree:
    """A pytree of terms on the solver's clock. Sums stay sums, and terms known to run forward stay as they are."""
    if trees.is_known(direction, 1):
        return terms

    def direct(term: AbstractTerm) -> AbstractTerm:
        if isinstance(term, MultiTerm):
            return MultiTerm(*map(direct, term.terms))
        return DirectedTerm(term, direction)

    return gx.tree.map(direct, terms, is_leaf=is_term)


def undirected(term: AbstractTerm) -> tuple[Any, Scalar]:
    """The term that the user gave and the direction of time, for solvers that read a term's own fields."""
    if isinstance(term, DirectedTerm):
        inner, direction = undirected(term.term)
        return inner, direction * term.direction
    return term, 1
