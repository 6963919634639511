"""The interface of a solver, and the kinds of solver."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar

from gradix.struct import Module
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian.base import AbstractBrownianPath
from gradix_diffeq._trees import PyTree, Scalar

if TYPE_CHECKING:  # Checkers would take these attributes for fields, and put them first in a subclass's constructor.
    from typing import ClassVar as AbstractVar
else:
    from gradix.struct import AbstractVar

State = TypeVar("State")
# The new state, its error estimate or None, the keywords of `interpolation_cls`, the solver's state, and a `RESULTS`.
Step: TypeAlias = tuple[PyTree, PyTree, dict[str, PyTree], PyTree, Any]


class AbstractSolver(Module, Generic[State]):
    """A rule for taking one step.

    A subclass sets `term_structure`, the pytree of term classes that it accepts, and `interpolation_cls`, which
    `diffeqsolve` calls as `interpolation_cls(t0=t0, t1=t1, **dense_info)`. It always steps forward: `t0 <= t1`.
    """

    term_structure: ClassVar[Any]
    interpolation_cls: ClassVar[Any]
    # The keywords that `step` passes to the `contr` of each term.
    term_compatible_contr_kwargs: ClassVar[Any] = None

    def order(self, terms: PyTree) -> int | None:
        """The order of convergence for ordinary equations."""
        return None

    def strong_order(self, terms: PyTree) -> Scalar | None:
        """The strong order of convergence for stochastic equations."""
        return None

    def error_order(self, terms: PyTree) -> Scalar | None:
        """The power of the step size at which the error estimate of one step shrinks."""
        if is_sde(terms):
            order = self.strong_order(terms)
            return None if order is None else order + 0.5
        return self.order(terms)

    @abstractmethod
    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        """The solver's state before its first step, which goes from `t0` to `t1`."""

    @abstractmethod
    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        """Steps from `y0` at `t0` to `t1`, and returns `(y1, y_error, dense_info, solver_state, result)`.

        `made_jump` says that the vector field jumps at `t0`, so values kept from the last step are stale. It is the
        Python `False` in a solve without jumps.
        """

    @abstractmethod
    def func(self, terms: PyTree, t0: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        """The vector field, from which a controller chooses the first step."""


class AbstractImplicitSolver(AbstractSolver[State]):
    """A solver that finds a root in each step, with `root_finder` and at most `root_find_max_steps` iterations."""

    root_finder: AbstractVar[Any]
    root_find_max_steps: AbstractVar[int]


class AbstractItoSolver(AbstractSolver[State]):
    """A solver that converges to the Itô solution of a stochastic equation."""


class AbstractStratonovichSolver(AbstractSolver[State]):
    """A solver that converges to the Stratonovich solution of a stochastic equation."""


class AbstractAdaptiveSolver(AbstractSolver[State]):
    """A solver that estimates the error of each step, as adaptive controllers need."""


class AbstractWrappedSolver(AbstractSolver[State]):
    """A solver that is built on another, `solver`."""

    solver: AbstractVar[AbstractSolver]


def is_sde(terms: PyTree) -> bool:
    """Whether a Brownian path drives any of the terms."""
    return trees.holds(terms, AbstractBrownianPath)
