"""Low-rank adaptation: a trainable product of two thin matrices beside a frozen layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradix import Array
from gradix import numpy as gnp
from gradix.nn import initializers
from gradix_nn._functional.arguments import promote_dtype
from gradix_nn._graph.module import Module
from gradix_nn._graph.rngs import Rngs
from gradix_nn._graph.variables import Param, Variable
from gradix_nn._layers.common import NO_METADATA, Initializer, Metadata, Promoter, parameter_key, placed, values
from gradix_nn._layers.linear import Linear

_HE_UNIFORM = initializers.he_uniform()


class LoRAParam(Param):
    """A parameter of an adapter. Train with `wrt=LoRAParam` to leave all others as they are."""


class LoRA(Module):
    """x @ lora_a @ lora_b, added to the result of `base_module` if there is one. `lora_b` starts at zero."""

    def __init__(
        self,
        in_features: int,
        lora_rank: int,
        out_features: int,
        *,
        base_module: Callable[..., Array] | None = None,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        a_initializer: Initializer = _HE_UNIFORM,
        b_initializer: Initializer = initializers.zeros,
        lora_param_type: type[Variable] = LoRAParam,
        promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        a_metadata: Metadata = NO_METADATA,
        b_metadata: Metadata = NO_METADATA,
    ) -> None:
        down = a_initializer(parameter_key(rngs), (in_features, lora_rank), param_dtype)
        up = b_initializer(parameter_key(rngs), (lora_rank, out_features), param_dtype)
        self.lora_a, self.lora_b = lora_param_type(down, **a_metadata), lora_param_type(up, **b_metadata)
        self.in_features, self.out_features = in_features, out_features
        self.base_module, self.lora_param_type = base_module, lora_param_type
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype

    def __call__(self, x: Array, **kwargs: Any) -> Array:
        x, down, up = self.promote_dtype((x, *values(self.lora_a, self.lora_b)), dtype=self.dtype)
        if self.base_module is None:
            return x @ down @ up
        if not callable(self.base_module):
            raise ValueError(f"LoRA's `base_module` must be callable, got {type(self.base_module).__name__}.")
        return x @ down @ up + self.base_module(x, **kwargs)


class LoRALinear(Linear):
    """A `Linear` with an adapter in its attribute `lora`. Other keywords are those of `Linear`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        lora_rank: int,
        lora_dtype: Any = None,
        lora_param_dtype: Any = gnp.float32,
        a_initializer: Initializer = _HE_UNIFORM,
        b_initializer: Initializer = initializers.zeros,
        lora_param_type: type[Variable] = LoRAParam,
        lora_promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        a_metadata: Metadata = NO_METADATA,
        b_metadata: Metadata = NO_METADATA,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_features, out_features, rngs=rngs, **kwargs)
        self.lora = LoRA(
            in_features,
            lora_rank,
            out_features,
            dtype=lora_dtype,
            param_dtype=lora_param_dtype,
            a_initializer=a_initializer,
            b_initializer=b_initializer,
            lora_param_type=lora_param_type,
            promote_dtype=lora_promote_dtype,
            rngs=rngs,
            a_metadata=a_metadata,
            b_metadata=b_metadata,
        )

    def __call__(self, x: Array, out_sharding: Any = None) -> Array:
        return placed(super().__call__(x, out_sharding) + self.lora(x), out_sharding)
