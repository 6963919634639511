"""Linear maps, perceptrons and embeddings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from gradix import Array, lax, nn, random, tree
from gradix import numpy as gnp
from gradix.struct import Module, combine, field, filter_vmap, is_array, partition
from gradix_nn._functional.linear import look_up, matrix_affine
from gradix_nn.struct._common import float_dtype, uniform_weights

Size: TypeAlias = int | Literal["scalar"]


def _count(size: Size) -> int:
    return 1 if size == "scalar" else size


class Linear(Module):
    """weight @ x + bias for one vector x. Either size may be "scalar", for an input or a result of shape ()."""

    weight: Array
    bias: Array | None
    in_features: Size = field(static=True)
    out_features: Size = field(static=True)
    use_bias: bool = field(static=True)

    def __init__(
        self, in_features: Size, out_features: Size, use_bias: bool = True, dtype: Any = None, *, key: Array
    ) -> None:
        (weight_key, bias_key), inputs, outputs = random.split(key), _count(in_features), _count(out_features)
        self.weight = uniform_weights(weight_key, (outputs, inputs), inputs, dtype)
        self.bias = uniform_weights(bias_key, (outputs,), inputs, dtype) if use_bias else None
        self.in_features, self.out_features, self.use_bias = in_features, out_features, use_bias

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        if self.in_features == "scalar":
            if gnp.ndim(x):
                raise ValueError(f"This Linear takes a scalar, but got shape {x.shape}. Use `vmap` for a batch.")
            x = gnp.reshape(x, 1)
        try:
            y = matrix_affine(self.weight, x, self.bias)
        except (TypeError, ValueError) as error:  # Not checked first, since `@` takes some batches as they are.
            error.add_note(f"This Linear was made for one vector of size {self.in_features}. Use `vmap` for a batch.")
            raise
        return y.reshape(()) if self.out_features == "scalar" else y


def _replicated(activation: Any, *shape: int) -> Any:
    """An activation with a copy of its parameters, if it has any, for each position in `shape`."""
    return tree.map(lambda x: gnp.broadcast_to(x, shape + x.shape) if is_array(x) else x, activation)


def _activate(activation: Any, x: Array) -> Array:
    return filter_vmap(lambda unit, element: unit(element))(activation, x) if x.ndim else activation(x)


def _at(stack: Any, index: int) -> Any:
    return tree.map(lambda x: x[index] if is_array(x) else x, stack)


class MLP(Module):
    """A perceptron for one vector, with `depth` hidden layers of `width_size` units.

    Activations are applied to each element alone, and every unit has its own copy of their parameters. With `scan`,
    the layers between the first and the last are stacked into one, so compile time does not grow with the depth.
    """

    layers: tuple[Linear, ...]
    activation: Callable[[Array], Array]
    final_activation: Callable[[Array], Array]
    use_bias: bool = field(static=True)
    use_final_bias: bool = field(static=True)
    in_size: Size = field(static=True)
    out_size: Size = field(static=True)
    width_size: int = field(static=True)
    depth: int = field(static=True)
    scan: bool = field(static=True)

    def __init__(
        self,
        in_size: Size,
        out_size: Size,
        width_size: int,
        depth: int,
        activation: Callable[[Array], Array] = nn.relu,
        final_activation: Callable[[Array], Array] = nn.identity,
        use_bias: bool = True,
        use_final_bias: bool = True,
        dtype: Any = None,
        *,
        scan: bool = False,
        key: Array,
    ) -> None:
        if depth < 0:
            raise ValueError(f"MLP's `depth` counts its hidden layers, so it cannot be {depth}.")
        keys = random.split(key, depth + 1)

        def hidden(key: Array, inputs: Size = width_size) -> Linear:
            return Linear(inputs, width_size, use_bias, dtype, key=key)

        last = Linear(width_size if depth else in_size, out_size, use_final_bias, dtype, key=keys[depth])
        if depth:
            middle = [filter_vmap(hidden)(keys[1:depth])] if scan else map(hidden, keys[1:depth])
            self.layers = (hidden(keys[0], in_size), *middle, last)
        else:
            self.layers = (last,)
        self.activation = _replicated(activation, depth, width_size)
        self.final_activation = final_activation if out_size == "scalar" else _replicated(final_activation, out_size)
        self.use_bias, self.use_final_bias, self.scan = use_bias, use_final_bias, scan
        self.in_size, self.out_size, self.width_size, self.depth = in_size, out_size, width_size, depth

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        for index, layer in enumerate(self.layers[:-1]):
            is_stack = self.scan and index == 1
            x = self._through_stack(layer, x) if is_stack else _activate(_at(self.activation, index), layer(x))
        return _activate(self.final_activation, self.layers[-1](x))

    def _through_stack(self, stack: Linear, x: Array) -> Array:
        parameters, code = partition(self.activation, is_array)

        def step(x: Array, row: tuple[Linear, Any]) -> tuple[Array, None]:
            return _activate(combine(row[1], code), row[0](x)), None

        return lax.scan(step, x, (stack, tree.map(lambda each: each[1:], parameters)))[0]


class Embedding(Module):
    """Maps one integer to a row of `weight`, which is given or drawn from the standard normal distribution."""

    num_embeddings: int = field(static=True)
    embedding_size: int = field(static=True)
    weight: Array

    def __init__(
        self,
        num_embeddings: int | None = None,
        embedding_size: int | None = None,
        weight: Array | None = None,
        dtype: Any = None,
        *,
        key: Array | None = None,
    ) -> None:
        if weight is None:
            if num_embeddings is None or embedding_size is None or key is None:
                raise ValueError("Embedding needs either `weight`, or `num_embeddings`, `embedding_size` and `key`.")
            weight = random.normal(key, (num_embeddings, embedding_size), float_dtype(dtype))
        sizes = num_embeddings, embedding_size
        if weight.ndim != 2 or any(size not in (None, actual) for size, actual in zip(sizes, weight.shape)):
            raise ValueError(f"Embedding's `weight` must be a matrix of shape {sizes}, got {weight.shape}.")
        self.weight = weight
        self.num_embeddings, self.embedding_size = weight.shape

    def __call__(self, x: Any, *, key: Array | None = None) -> Array:
        if gnp.ndim(x):
            raise ValueError(f"Embedding takes one index, but got shape {gnp.shape(x)}. Use `vmap` for several.")
        return look_up(gnp.asarray(self.weight), x, "clip")
