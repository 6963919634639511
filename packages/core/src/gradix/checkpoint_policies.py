"""Policies for `gradix.checkpoint`. Each says whether the results of an operation are saved for the backward pass.

A policy is called with the primitive, the types of its operands, and its parameters by keyword.
"""

from __future__ import annotations

from typing import Any

from gradix._primitives.attention import Attention
from gradix._primitives.convolution import Convolution
from gradix._primitives.dot import Dot
from gradix._tracing.primitive import Primitive
from gradix._transforms.remat import Name, Policy


def everything_saveable(primitive: Primitive, /, *operands: Any, **parameters: Any) -> bool:
    """Saves all that the backward pass needs, as if there were no checkpoint."""
    return True


def nothing_saveable(primitive: Primitive, /, *operands: Any, **parameters: Any) -> bool:
    """Saves only the arguments. This is the default."""
    return False


def dots_saveable(primitive: Primitive, /, *operands: Any, **parameters: Any) -> bool:
    """Saves the results of matrix products, convolutions and attention."""
    return isinstance(primitive, (Dot, Convolution, Attention))


def dots_with_no_batch_dims_saveable(primitive: Primitive, /, *operands: Any, **parameters: Any) -> bool:
    """Saves products with shared weights, but not those with a batch axis in both operands, as in attention."""
    return isinstance(primitive, Dot) and not primitive.roles()[0]


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


def save_only_these_names(*names_which_can_be_saved: str) -> Policy:
    """Saves only the values to which `checkpoint_name` gave one of these names."""
    return lambda primitive, /, *_, **__: isinstance(primitive, Name) and primitive.label in names_which_can_be_saved


def save_any_names_but_these(*names_not_to_save: str) -> Policy:
    """Saves only the values to which `checkpoint_name` gave some other name."""
    return lambda primitive, /, *_, **__: isinstance(primitive, Name) and primitive.label not in names_not_to_save


def save_anything_except_these_names(*names_not_to_save: str) -> Policy:
    """Saves every value but those to which `checkpoint_name` gave one of these names."""
    return lambda primitive, /, *_, **__: not (isinstance(primitive, Name) and primitive.label in names_not_to_save)


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Saves what either policy would."""
    return lambda *operation, **parameters: policy_1(*operation, **parameters) or policy_2(*operation, **parameters)
