"""A user's program, as mypy and editors see it. `nox -s types` checks it; it is never run.

An ignore that is not needed is an error, so each of them below asserts that a mistake is caught.
"""

from typing import Any, assert_type

import numpy as np

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq
import gradix_nn
import gradix_nn.records
import gradix_nn.struct
from gradix import Array, struct
from gradix.example_libraries import optimizers, stax
from gradix.scipy import special, stats


@gx.jit
def scaled(x: Array, *, by: float = 2.0) -> Array:
    return x * by


@gx.jit(static_argnames="count")
def split(x: Array, count: int) -> tuple[Array, int]:
    return x, count


def jit_keeps_a_signature(x: Array) -> None:
    assert_type(scaled(x, by=3.0), Array)
    assert_type(split(x, count=2), tuple[Array, int])
    assert_type(scaled.lower(x), gx.stages.Lowered)
    scaled(x, times=3.0)  # type: ignore[call-arg]
    split(x, "two")  # type: ignore[arg-type]
    gx.jit(scaled, static_argnum=0)  # type: ignore[call-overload]


def functions_have_their_own_signatures(x: Array) -> None:
    assert_type(gnp.sin(x) + 1, Array)
    assert_type(gnp.sum(x, axis=0), Array)
    assert_type(x.reshape(2, -1).T.mean(), Array)
    assert_type(x.at[0].set(1), Array)
    gnp.sum(x, dim=0)  # type: ignore[call-arg]
    x.mean(dim=0)  # type: ignore[call-arg]
    gnp.sine(x)  # type: ignore[attr-defined]


def submodules_need_no_import_of_their_own(x: Array) -> None:
    assert_type(gx.random.normal(gx.random.key(0), (3,)), Array)
    assert_type(gx.lax.cumsum(x), Array)
    assert_type(gx.nn.relu(x), Array)
    assert_type(gx.nn.softmax(x), Array)
    assert_type(gx.scipy.special.erf(x), Array)
    assert_type(gnp.linalg.solve(x, x), Array)
    assert_type(gx.random.normal(x, (3,), out_sharding=gx.P()), Array)
    gx.random.normal(x, size=3)  # type: ignore[call-overload]
    assert_type(gx.lax.reduce_sum(x, (0,), out_sharding=gx.P()), Array)
    assert_type(gx.lax.reduce_max(x, axes=(0,)), Array)
    assert_type(gx.dtypes.bfloat16(1.0), np.generic)
    gx.lax.reduce_min(x, axis=0)  # type: ignore[call-overload]
    gx.lax.reduce_prod(x, (0,), out_sharding=gx.P())  # type: ignore[call-arg]
    gx.scipi  # type: ignore[attr-defined]  # noqa: B018


def special_functions_and_distributions_have_signatures(x: Array) -> None:
    assert_type(special.gammainc(a=0.5, x=x), Array)
    assert_type(special.sici(1), tuple[Array, Array])
    assert_type(stats.norm.logpdf(x, scale=2), Array)
    assert_type(stats.beta.cdf(x=x, a=1, b=2), Array)
    assert_type(stats.binom.pmf(k=1, n=3, p=x), Array)
    assert_type(stats.norm.ppf(q=0.5) + stats.gumbel_r.ppf(p=0.5) + stats.logistic.isf(x=0.5), Array)
    special.gammainc(x)  # type: ignore[call-arg]
    stats.norm.logpdf(x, sigma=2)  # type: ignore[call-arg]
    stats.beta.cdf(x, 1)  # type: ignore[call-arg]
    stats.poisson.pmf(1, x, scale=2)  # type: ignore[call-arg]


class Layer(struct.Module):
    weight: Array = struct.field(repr=False)
    name: str = struct.field(static=True, default="layer")

    def __call__(self, x: Array) -> Array:
        return self.weight @ x


def modules_have_constructors(x: Array) -> None:
    assert_type(Layer(x, name="first")(x), Array)
    Layer()  # type: ignore[call-arg]
    Layer(x, name=1)  # type: ignore[arg-type]
    gradix_diffeq.PIDController(1e-3, 1e-6, jump_ts=x)
    gradix_diffeq.LinearInterpolation(x, x)  # Its abstract attributes are properties.
    gradix_nn.struct.Conv2d(1, 8, 3, key=x)  # It inherits a written constructor.
    gradix_diffeq.Kvaerno3(None, gradix_diffeq.roots.Newton(1e-3, 1e-6), 5)
    gradix_diffeq.KenCarp4("lax", root_find_max_steps=5)
    gradix_diffeq.Sil3(gradix_diffeq.roots.Newton(1e-3, 1e-6))  # type: ignore[arg-type]
    gradix_diffeq.PIDController(rtol=1e-3, tol=1e-6)  # type: ignore[call-arg]


def filtered_transformations_keep_a_signature(layer: Layer, x: Array) -> None:
    assert_type(struct.filter_jit(layer)(x), Array)
    assert_type(struct.filter_jit(donate="all")(layer)(x), Array)
    assert_type(struct.filter_vmap(in_axes=1)(layer)(x), Array)
    assert_type(struct.filter_checkpoint(layer)(x), Array)
    assert_type(struct.filter_custom_vjp(layer)(x), Array)
    assert_type(struct.filter_value_and_grad(layer)(x), tuple[Any, Any])
    struct.filter_grad(layer)(x, x)  # type: ignore[call-arg]
    struct.filter_vmap(layer, axes=0)  # type: ignore[call-overload]


def the_example_libraries_have_signatures() -> None:
    optimizers.adam(0.1, beta=0.9)  # type: ignore[call-arg]
    stax.Conv(8, (3, 3), stride=2)  # type: ignore[call-arg]
    stax.MaxPool()  # type: ignore[call-arg]


def the_libraries_are_typed_too(x: Array) -> None:
    assert_type(gradix_nn.Linear(2, 3, rngs=gradix_nn.Rngs(0))(x), Array)
    assert_type(gradix_nn.clone(gradix_nn.Rngs(0)), gradix_nn.Rngs)
    assert_type(gradix_diffeq.SaveAt(ts=x), gradix_diffeq.SaveAt)
    gradix_nn.optim.adam(rate=0.1)  # type: ignore[call-arg]
    gradix_nn.optim.nadam(rate=0.1)  # type: ignore[call-arg]
    gradix_nn.optim.nadamw(0.1, decay=0.1)  # type: ignore[call-arg]
    gradix_nn.jit(scaled, static_argnum=0)  # type: ignore[call-overload]


@gradix_nn.jit(static_argnames="by")
def applied(layer: gradix_nn.Linear, x: Array, by: float = 2.0) -> Array:
    return layer(x) * by


class Record(gradix_nn.records.PyTreeNode):
    x: Array
    name: str = gradix_nn.records.field(pytree_node=False, default="record")


def module_transformations_keep_a_signature(layer: gradix_nn.Linear, x: Array) -> None:
    assert_type(applied(layer, x, by=3.0), Array)
    assert_type(gradix_nn.custom_vjp(layer)(x), Array)
    gradix_nn.vmap(layer, in_axes=1, graph=False)(x)
    gradix_nn.scan(length=3)(layer)(x)
    applied(layer)  # type: ignore[call-arg]
    gradix_nn.grad(layer)(x, sharding=None)  # type: ignore[call-arg]
    gradix_nn.grad(layer, argnum=0)  # type: ignore[call-overload]
    gradix_nn.vmap(axes=1)  # type: ignore[call-overload]


def module_transformations_have_their_options(layer: gradix_nn.Linear, x: Array, mesh: gx.sharding.Mesh) -> None:
    gradix_nn.vmap(in_axes=1, axis_size=2)(layer)(x)
    gradix_nn.pmap(layer, axis_name="i")(x)
    gradix_nn.shard_map(layer, mesh=mesh, in_specs=gx.P(), out_specs=gx.P())(x)
    gradix_nn.remat(prevent_cse=False)(layer)(x)
    gradix_nn.checkify(layer, errors=None)(x)
    gradix_nn.vmap(layer, axis_size="two")  # type: ignore[call-overload]
    gradix_nn.pmap(layer, axes=1)  # type: ignore[call-overload]
    gradix_nn.shard_map(layer, mesh=mesh)  # type: ignore[call-overload]
    gradix_nn.remat(layer, static_argnames="x")  # type: ignore[call-overload]
    gradix_nn.checkify(layer, checks=None)  # type: ignore[call-overload]


def a_split_graph_keeps_its_type(layer: gradix_nn.Linear, filters: list[Any]) -> None:
    graphdef, params, rest = gradix_nn.split(layer, gradix_nn.Param, ...)
    assert_type(gradix_nn.merge(graphdef, params, rest), gradix_nn.Linear)
    assert_type(gradix_nn.split(layer, graph=False), tuple[gradix_nn.GraphDef[gradix_nn.Linear], gradix_nn.State])
    assert_type(gradix_nn.split(layer, *filters), tuple[Any, ...])
    assert_type(gradix_nn.state(layer, gradix_nn.Param), gradix_nn.State)
    assert_type(gradix_nn.state(layer, gradix_nn.Param, ...), tuple[gradix_nn.State, gradix_nn.State])
    assert_type(gradix_nn.state(layer, *filters), Any)
    gradix_nn.merge(params, graphdef)  # type: ignore[arg-type]


def what_passes_its_arguments_on_has_their_names(rngs: gradix_nn.Rngs, x: Array) -> None:
    assert_type(rngs.normal((2, 3)), Array)
    assert_type(rngs.params(), Array)
    assert_type(Record(x).replace(name="other"), Record)
    rngs.normal(size=3)  # type: ignore[call-overload]
    rngs.he_normal(axis=0)  # type: ignore[call-arg]
    Record(y=x)  # type: ignore[call-arg]
    gradix_nn.struct.Conv2d(1, 2, 3, strides=2, key=x)  # type: ignore[call-arg]
    gradix_diffeq.BacksolveAdjoint(steps=3)  # type: ignore[call-arg]
    gradix_diffeq.linear_interpolation(x)  # type: ignore[call-arg]
