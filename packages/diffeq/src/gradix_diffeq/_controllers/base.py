"""The interface of a step size controller."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from gradix.struct import Module
from gradix_diffeq._trees import PyTree, Scalar

if TYPE_CHECKING:  # Properties may provide these attributes, so they are no parameters of a constructor.
    from typing import ClassVar as AbstractVar
else:
    from gradix.struct import AbstractVar

State = TypeVar("State")
FirstStep = TypeVar("FirstStep")
# Whether to keep the step, the two ends of the next, whether the field jumps between them, a state, and a `RESULTS`.
Decision: TypeAlias = tuple[Scalar, Scalar, Scalar, Scalar, PyTree, Any]


class AbstractStepSizeController(Module, Generic[State, FirstStep]):
    """Chooses the steps of a solve. All its times are on the solver's clock, `direction * t`, which runs forward."""

    @abstractmethod
    def wrap(self, direction: Scalar) -> AbstractStepSizeController:
        """This controller with any times that it holds moved to the solver's clock. `direction` is 1 or -1."""

    @abstractmethod
    def init(
        self,
        terms: PyTree,
        t0: Scalar,
        t1: Scalar,
        y0: PyTree,
        dt0: Scalar | None,
        args: PyTree,
        func: Callable[..., PyTree],
        error_order: Scalar | None,
    ) -> tuple[Scalar, PyTree]:
        """The end of the first step of a solve from `t0` to `t1`, and the controller's state."""

    @abstractmethod
    def adapt_step_size(
        self,
        t0: Scalar,
        t1: Scalar,
        y0: PyTree,
        y1_candidate: PyTree,
        args: PyTree,
        y_error: PyTree,
        error_order: Scalar | None,
        controller_state: PyTree,
    ) -> Decision:
        """Judges the step from `t0` to `t1`. Returns `(keep_step, next_t0, next_t1, made_jump, state, result)`.

        A controller that never rejects, or never jumps, should return the Python `True` or `False` there: the solve
        then leaves out what those cases need.
        """


class AbstractAdaptiveStepSizeController(AbstractStepSizeController[State, FirstStep]):
    """A controller that keeps an error estimate within tolerances. Implicit solvers borrow them."""

    rtol: AbstractVar[Scalar]
    atol: AbstractVar[Scalar]
    norm: AbstractVar[Callable[..., Scalar]]
