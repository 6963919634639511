"""`jit`: signatures, static and donated arguments, stages, and the shortcuts of repeated calls."""

import collections
import concurrent.futures
import copy
import dataclasses
import enum
import gc
import pickle
import weakref

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix._jit.dispatch import CALLS_BEFORE_SHORTCUT
from gradix._primitives.check import check
from gradix._tracing.core import reference_evaluation

Point = collections.namedtuple("Point", "x y")


@gx.tree_util.register_dataclass
@dataclasses.dataclass
class Scaled:
    value: gx.Array
    factor: int = dataclasses.field(metadata={"static": True})


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *args, **kwargs):
        self.calls += 1
        return self.function(*args, **kwargs)


def warmed(function, *args, **kwargs):
    """The jitted function, after enough calls to have a shortcut for these arguments."""
    for _ in range(CALLS_BEFORE_SHORTCUT):
        function(*args, **kwargs)
    assert function._shortcuts
    return function


def test_traces_once_for_each_signature():
    double, x = Counted(lambda x: 2 * x), gnp.arange(3.0)
    assert gx.jit(double)(x).tolist() == [0, 2, 4]
    gx.jit(double)(np.ones(3))
    gx.jit(lambda x: gx.jit(double)(gx.jit(double)(x)))(x)
    assert gx.grad(lambda x: gx.jit(double)(x).sum())(x).tolist() == [2, 2, 2]
    with reference_evaluation():
        assert gx.jit(double)(x).tolist() == [0, 2, 4]
    assert double.calls == 1
    gx.jit(double)(x[:2])
    with gx.numpy_rank_promotion("raise"):
        gx.jit(double)(x)
    assert double.calls == 3


def test_clearing_caches_also_drops_shortcuts():
    function = Counted(lambda x: x + 1)
    jitted = warmed(gx.jit(function), 1.0)
    gx.jit(function).clear_cache()
    warmed(jitted, 1.0)
    gx.clear_caches()
    assert jitted(1.0) == 2
    assert function.calls == 3


def test_a_trace_depends_on_the_sizes_of_named_axes():
    mean = gx.jit(lambda x: gx.lax.pmean(x, "i"))
    assert [gx.vmap(mean, axis_name="i")(gnp.arange(float(n)))[0] for n in (3, 5)] == [1, 2]


def test_outer_tracers_are_not_kept():
    cell = {}
    inner = gx.jit(lambda y: cell["x"] * y)

    def outer(x):
        cell["x"] = x
        return inner(2.0) + inner(3.0)

    assert [gx.grad(outer)(1.0), gx.jit(outer)(2.0), gx.jit(lambda x: outer(x))(3.0)] == [5, 10, 15]
    with pytest.raises(gx.errors.UnexpectedTracerError):
        inner(2.0)
    leaked = weakref.ref(cell.pop("x"))
    gc.collect()
    assert leaked() is None


def test_caches_keep_neither_functions_nor_arguments_alive():
    table, x = gnp.arange(1000.0), gnp.ones(1000)
    function = lambda x, table=table: x * table
    warmed(gx.jit(function), x)
    references = [weakref.ref(item) for item in (function, x, x.buffer, table.buffer)]
    del function, x, table
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_static_arguments_that_are_equal_but_differ():
    seen = []
    function = gx.jit(lambda x, s: seen.append(repr(s)) or x, static_argnums=1)
    warmed(function, 0, 1)
    values = [1.0, True, (1,), (1.0,), 0.0, -0.0, float("nan")]
    for value in [*values, *values, float("nan")]:
        function(0, value)
    assert seen == list(map(repr, [1, *values]))


def test_a_static_argument_that_changes_is_traced_again():
    @dataclasses.dataclass(unsafe_hash=True)
    class Settings:
        gain: int

    settings = Settings(2)
    function = warmed(gx.jit(lambda x, settings: x * settings.gain, static_argnums=1), 1, settings)
    settings.gain = 3
    assert function(1, settings) == 3


@pytest.mark.parametrize("option", [{"static_argnums": 1}, {"static_argnames": "n"}])
def test_static_arguments_by_position_or_name(option):
    @gx.jit(**option)
    def head(x, n=1):
        return x[:n]

    x = gnp.arange(4)
    assert [head(x, 2).size, head(x, n=3).size, head(n=2, x=x).size, head(x).size] == [2, 3, 2, 1]


@gx.jit
def increment(x):
    """Adds one."""
    return x + 1


def test_behaves_like_the_function():
    class Model:
        @gx.jit(static_argnums=0)
        def apply(self, x):
            return x * self.gain

        gain = 3

    assert Model().apply(2) == 6
    assert (increment.__name__, increment.__doc__) == ("increment", "Adds one.")
    assert pickle.loads(pickle.dumps(increment)) is increment
    assert copy.deepcopy(gx.jit(lambda x: -x))(1) == -1
    assert gx.jit(lambda self: self)(self=4) == 4


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: gx.jit(f, static_argnums=1)(1, [2]), ValueError, "Non-hashable.*argument 1 of .* list"),
        (lambda f: gx.jit(f)(1, {"name": "a"}), TypeError, r"Argument `y\['name'\]` .* str"),
        (lambda f: gx.jit(f)(2**40, 1), OverflowError, "does not fit"),
        (lambda f: gx.jit(f, static_argnums=2), ValueError, "takes 2 positional"),
        (lambda f: gx.jit(f, donate_argnames="z"), ValueError, r"donate_argnames has \['z'\]"),
        (lambda f: gx.jit(f, static_argnums=0, donate_argnames="x"), ValueError, "both static and donated"),
        (lambda f: gx.jit(f, static_argnums="x"), TypeError, "must be an integer"),
        (lambda f: gx.jit(f, in_shardings=1), ValueError, "in_shardings"),
        (lambda f: gx.jit(f, static=1), TypeError, "unexpected keyword"),
        (lambda f: gx.jit(f, backend="abacus")(1, 2), RuntimeError, "abacus"),
        (lambda f: gx.jit(3), TypeError, "callable"),
        (lambda f: gx.jit(lambda x, y: x if y else 0)(1, 2), gx.errors.TracerBoolConversionError, "argument `y`"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call(lambda x, y: x)


def test_inputs_are_forwarded_but_numpy_memory_is_not_shared():
    x, host = gnp.arange(3.0), np.arange(3, dtype=np.float32)
    function = gx.jit(lambda x: (x, x + 1, 7))
    for _ in range(2 * CALLS_BEFORE_SHORTCUT):
        assert len({id(getattr(y.buffer, "storage", y.buffer)) for y in (function(x)[0], x)}) == 1
        assert not np.shares_memory(function(host)[0], host)
    assert function(x)[2] == 7


@pytest.mark.parametrize("size", [3, 100_000])
def test_donation(size):
    step, x = gx.jit(lambda x, y: x + y, donate_argnums=0), gnp.zeros(size)
    for _ in range(2 * CALLS_BEFORE_SHORTCUT):
        old, x = x, step(x, 1.0)
        assert old.is_deleted()
    with pytest.raises(RuntimeError, match="deleted"):
        step(old, 1.0)
    view, host = np.asarray(x), np.ones(size, np.float32)
    assert step(x, 1.0)[0] == view[0] + 1 == 2 * CALLS_BEFORE_SHORTCUT + 1
    assert step(host, 1.0)[0] == host[0] + 1 == 2


def test_shortcuts_decline_everything_else():
    x, odd = gnp.arange(2.0), "'\n raise SystemExit #"
    function = gx.jit(lambda *args, **kwargs: gx.tree.map(lambda x: 2 * x, (args, kwargs)))
    tree = {odd: [x, None], "b": Point(x, Scaled(x, 2))}
    warmed(function, tree, k=1.5)
    for args, kwargs in [
        ((tree,), {"k": 2.5}),
        ((tree,), {"k": 2}),
        ((tree,), {"k": np.arange(4, dtype=np.float32)[::2]}),
        ((tree,), {"j": 1.5}),
        ((tree, x), {"k": 1.5}),
        (({**tree, "c": x},), {"k": 1.5}),
        (({**tree, odd: (x, None)},), {"k": 1.5}),
        (({**tree, odd: [x, x]},), {"k": 1.5}),
        (({**tree, odd: [[x], None]},), {"k": 1.5}),
        (({**tree, odd: [x[:1], None]},), {"k": 1.5}),
        (({**tree, "b": (x, Scaled(x, 2))},), {"k": 1.5}),
        (({**tree, "b": Point(x, Scaled(x, 3))},), {"k": 1.5}),
    ]:
        (leaves, structure), (expected, expected_structure) = map(
            gx.tree.flatten, [function(*args, **kwargs), (args, kwargs)]
        )
        assert structure == expected_structure
        for leaf, given in zip(leaves, expected):
            np.testing.assert_array_equal(leaf, 2 * gnp.asarray(given), strict=True)


def test_shortcuts_heed_options_and_traces():
    function, x = Counted(lambda x: x.astype(float) * 3), gnp.float32(1)
    jitted = warmed(gx.jit(function), x)
    with gx.enable_x64():
        assert jitted(x).dtype == np.float64
    with gx.disable_jit():
        jitted(x)
    try:
        gx.config.update("jax_enable_x64", True)
        assert jitted(x).dtype == np.float64
    finally:
        gx.config.update("jax_enable_x64", False)
    assert function.calls == 3
    assert len(gx.make_jaxpr(lambda: jitted(x))().eqns) == 1


def test_checks_raise_on_every_path():
    @gx.jit
    def root(x):
        check(x >= 0, "negative")
        return gnp.sqrt(x)

    warmed(root, gnp.ones(3))
    with pytest.raises(gx.errors.JaxRuntimeError, match="negative .at index 1"):
        root(gnp.array([1.0, -1, 1]))


def test_threads_share_a_function():
    function = gx.jit(lambda x: x * 2 + 1)

    def work(n):
        return all(function(gnp.full(50_000 + n % 2, n))[-1] == 2 * n + 1 for _ in range(30))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_stages():
    def power(x, n, *, shift):
        return {"y": x**n + shift}

    struct = gx.ShapeDtypeStruct([2], "float32")
    lowered = gx.jit(power, static_argnums=1).lower(struct, 2, shift=1.0)
    assert "shift" in lowered.as_text(debug_info=True)
    assert "shift" not in lowered.as_text()
    assert lowered.out_info == {"y": struct}
    compiled = warmed(lowered.compile(), gnp.ones(2), shift=1.0)
    assert compiled(gnp.array([2.0, 3]), shift=np.float32(1))["y"].tolist() == [5, 10]
    assert compiled.explain()
    with pytest.raises(TypeError, match=r"`x` was compiled as float32\[2\]"):
        compiled(gnp.ones(3), shift=1.0)
    with pytest.raises(TypeError, match="static"):
        compiled(gnp.ones(2), 2, shift=1.0)
    with pytest.raises(TypeError, match="cannot be traced"):
        gx.jit(compiled)(gnp.ones(2), shift=1.0)


def test_tracing_without_values():
    huge = gx.ShapeDtypeStruct((10**6, 10**6), np.float64)
    assert gx.eval_shape(lambda x: x.sum(0), huge) == gx.ShapeDtypeStruct((10**6,), np.float32)
    jaxpr, shape = gx.make_jaxpr(lambda x: gnp.sin(x) * 2, return_shape=True)(1.0)
    assert [equation.primitive.name for equation in jaxpr.jaxpr.eqns] == ["sin", "mul"]
    assert shape.weak_type
    assert gx.typeof(1) is gx.core.ShapedArray((), "int32", True)
    assert isinstance(gx.typeof(huge), gx.core.ShapedArray)


def test_compile_time_evaluation():
    @gx.jit
    def head(x):
        with gx.ensure_compile_time_eval():
            count, doubled = int(increment(gnp.arange(2).sum())), 2 * x
        return doubled[:count]

    assert head(gnp.arange(5)).tolist() == [0, 2]


def test_named_scopes_appear_in_errors():
    with pytest.raises(TypeError) as caught:
        gx.named_call(lambda: gnp.ones(2).reshape(3), name="encoder")()
    assert "encoder" in caught.value.__notes__[0]


def test_devices():
    (device,), host = gx.devices(), np.arange(3)
    assert (device.platform, gx.device_count()) == (gx.default_backend(), 1)
    tree = gx.block_until_ready(gx.device_put({"a": host}, device))
    host[0] = 9
    assert gx.jit(lambda t: t["a"] + 1, device=device)(tree).tolist() == [1, 2, 3]
    assert type(gx.device_get(tree)["a"]) is np.ndarray


@pytest.mark.parametrize("kind", [np.float16, np.float32, complex])
def test_static_zeros_of_any_type_keep_their_sign(kind):
    is_negative = gx.jit(lambda zero: np.signbit(zero.real), static_argnums=0)
    assert [is_negative(kind(0.0)), is_negative(kind(-0.0))] == [False, True]


def test_options_in_unusual_forms():
    name = enum.StrEnum("Name", ["size"]).size
    assert gx.jit(lambda size: gnp.ones(size), static_argnames=name, compiler_options={})(2).shape == (2,)
