"""`TrainState`, for training with gradix's own transformations and no mutable objects."""

from __future__ import annotations

from typing import Any, Generic, Self, TypeVar

from gradix import Array
from gradix import numpy as gnp
from gradix_nn._graph.state import State, merge_state
from gradix_nn._graph.structure import GraphDef
from gradix_nn.optim import apply_updates
from gradix_nn.records import PyTreeNode, field

Model = TypeVar("Model")


class TrainState(PyTreeNode, Generic[Model]):
    """A split model with the state of the gradient transformation `tx`, as one pytree. Subclasses may add fields."""

    graphdef: GraphDef
    params: State
    opt_state: Any
    step: Array
    tx: Any = field(pytree_node=False)

    @classmethod
    def create(cls, graphdef: GraphDef, *, params: State, tx: Any, step: int = 0, **kwargs: Any) -> Self:
        """The state before training. Further keywords are the fields of a subclass."""
        return cls(graphdef=graphdef, params=params, opt_state=tx.init(params), step=gnp.asarray(step), tx=tx, **kwargs)

    def apply(self, state: State | str, *states: State | str) -> Any:
        """`call` of the model with these states, each of which may be given as the name of a field."""
        parts = [getattr(self, part) if isinstance(part, str) else part for part in (state, *states)]
        return self.graphdef.apply(merge_state(*parts))

    def apply_gradients(self, grads: State, **kwargs: Any) -> Self:
        """The state after one step. Keywords replace other fields."""
        updates, opt_state = self.tx.update(grads, self.opt_state, self.params)
        params = apply_updates(self.params, updates)
        return self.replace(params=params, opt_state=opt_state, step=self.step + 1, **kwargs)
