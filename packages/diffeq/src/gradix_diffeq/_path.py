"""The interface of everything that can drive or describe a solution over time."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import gradix as gx
import gradix.numpy as gnp
from gradix.struct import Module

if TYPE_CHECKING:  # Properties may provide these attributes, so they are no parameters of a constructor.
    from typing import ClassVar as AbstractVar
else:
    from gradix.struct import AbstractVar


class AbstractPath(Module):
    """A function from the times in `[t0, t1]` to pytrees. Subclasses give `t0`, `t1` and `evaluate`."""

    t0: AbstractVar[Any]
    t1: AbstractVar[Any]

    def __class_getitem__(cls, control: Any) -> Any:
        """`AbstractPath[T]` documents the type of the values, and is the same class."""
        return cls

    @abstractmethod
    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Any:
        """The value at `t0`, or the increment from `t0` to `t1`. At a jump, `left` picks the limit from the left."""

    def derivative(self, t: Any, left: bool = True) -> Any:
        """The derivative at `t`. At a kink, `left` picks the one from the left."""
        t = gnp.asarray(t, gnp.result_type(t, float))
        return gx.jvp(lambda time: self.evaluate(time, left=left), (t,), (gnp.ones_like(t),))[1]
