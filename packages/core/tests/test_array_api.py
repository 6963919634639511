"""`gradix.numpy` against the Array API standard's reference namespace, and arrays among Python's other libraries."""

import copy
import inspect
import pickle

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp

pytestmark = pytest.mark.filterwarnings("error")

EDGES = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 2, -3, np.inf, -np.inf, np.nan], np.float32)
LEFT, RIGHT = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
COMPLEX_EDGES = np.stack([LEFT, RIGHT], -1).view(np.complex64).ravel()
ELEMENTARY = [
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "exp", "log", "log10", "log1p", "log2"),
    *("sin", "sinh", "sqrt", "tan", "tanh"),
]
UNARY = [
    *("abs", "ceil", "expm1", "floor", "isfinite", "isinf", "isnan", "negative", "positive", "reciprocal"),
    *("round", "signbit", "square", "trunc"),
]
BINARY = [
    *("add", "atan2", "copysign", "divide", "equal", "floor_divide", "hypot", "less", "logaddexp", "multiply"),
    *("nextafter", "pow", "remainder"),
]


def expected_of(function, *arguments):
    with np.errstate(all="ignore"):
        return function(strict, *map(strict.asarray, arguments))


def eager_and_compiled(names, *arguments):
    def apply(*xs):
        return {name: getattr(gnp, name)(*xs) for name in names}

    for results in (apply(*arguments), gx.jit(apply)(*arguments)):
        for name, actual in results.items():
            yield (
                name,
                np.asarray(actual),
                np.from_dlpack(expected_of(lambda xp, *xs: getattr(xp, name)(*xs), *arguments)),
            )


def assert_same_with_signs(actual, expected, name):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True, err_msg=name)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]), err_msg=name)


@pytest.mark.parametrize(("names", "arguments"), [(ELEMENTARY + UNARY, [EDGES]), (BINARY, [LEFT, RIGHT])])
def test_real_special_cases(names, arguments):
    for name, actual, expected in eager_and_compiled(names, *arguments):
        assert_same_with_signs(actual, expected, name)


@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_division_by_a_known_number_has_signed_zeros(name):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(EDGES, np.float32(2))
    assert_same_with_signs(np.asarray(gx.jit(lambda x: getattr(gnp, name)(x, 2.0))(EDGES)), expected, name)


@pytest.mark.parametrize("divisor", [2.0, -2.0])
def test_a_remainder_of_zero_keeps_its_slope(divisor):
    assert gx.grad(gnp.remainder)(4.0, divisor) == 1


@pytest.mark.skipif(np.isnan(np.arccosh(complex(0, np.nan)).imag), reason="This NumPy, the oracle, lacks one case.")
def test_complex_special_cases():
    z = COMPLEX_EDGES
    for name, actual, expected in eager_and_compiled(ELEMENTARY, z):
        # The standard leaves a sign open only beside a NaN, or where an infinite angle has no direction.
        is_open = np.isnan(z) | np.isnan(expected) | (np.isinf(z.real) & np.isinf(z.imag) & (name[0] in "et"))
        for part in (np.real, np.imag):
            pair = [np.where(is_open, abs(part(x)), part(x)) for x in (actual, expected)]
            np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, err_msg=name)
            signed = ~is_open & ((part(expected) == 0) | (abs(part(expected)) > 1e-6))
            np.testing.assert_array_equal(*[np.signbit(x[signed]) for x in pair], err_msg=name)


def test_complex_expm1_has_the_limits_of_exp():
    z = np.array([complex(np.inf, 0), complex(-np.inf, np.inf), complex(-np.inf, np.nan)], np.complex64)
    for expm1 in (gnp.expm1, gx.jit(gnp.expm1)):
        np.testing.assert_array_equal(expm1(z), [np.inf, -1, -1])


@pytest.mark.parametrize("module", ["", "linalg", "fft"])
def test_every_name_and_keyword_of_the_standard_exists(module):
    theirs, ours = (getattr(xp, module) if module else xp for xp in (strict, gnp))
    for name in theirs.__all__:
        if "strict" in name.lower() or name in ("Device", "__version__"):
            continue
        reference, function = getattr(theirs, name), getattr(ours, name)
        if inspect.isfunction(reference) and function is not np.can_cast:  # An older NumPy's has no signature.
            parameters = inspect.signature(reference).parameters.values()
            keywords = {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
            assert keywords <= inspect.signature(function).parameters.keys(), name


PROGRAMS = {
    "arange": lambda xp, x: xp.arange(1, stop=7, step=2),
    "argsort": lambda xp, x: xp.argsort(x, axis=1, descending=True, stable=True),
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x, x[0, :]),
    "clip": lambda xp, x: xp.clip(x, max=1.0),
    "concat": lambda xp, x: xp.concat([x, x], axis=None),
    "count_nonzero": lambda xp, x: xp.count_nonzero(x, axis=0, keepdims=True),
    "cumulative_prod": lambda xp, x: xp.cumulative_prod(x, axis=0, include_initial=True),
    "cumulative_sum": lambda xp, x: xp.cumulative_sum(xp.astype(x, xp.int8), axis=1, include_initial=True),
    "diff": lambda xp, x: xp.diff(x, axis=0, prepend=x),
    "expand_dims": lambda xp, x: xp.expand_dims(x, axis=(0, -1)),
    "isin": lambda xp, x: xp.isin(xp.astype(x, xp.int32), 2),
    "mask": lambda xp, x: x[x > 0],
    "sum_of_nothing": lambda xp, x: xp.sum(x[:0, :], axis=0),
    "meshgrid": lambda xp, x: xp.meshgrid(x[0, :], x[:, 0]),
    "nonzero": lambda xp, x: xp.nonzero(x),
    "repeat": lambda xp, x: xp.repeat(x, xp.asarray([2, 0]), axis=0),
    "roll": lambda xp, x: xp.roll(x, shift=(1, -1), axis=(0, 1)),
    "searchsorted": lambda xp, x: xp.astype(xp.searchsorted(xp.sort(x[0, :]), x, side="right"), xp.int64),
    "std": lambda xp, x: xp.std(x, axis=1, correction=0.5),
    "sum": lambda xp, x: xp.sum(xp.astype(xp.abs(x), xp.uint8), axis=0),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.asarray([[-1], [0]])),
    "unique_all": lambda xp, x: xp.unique_all(x),
    "unique_counts": lambda xp, x: xp.unique_counts(xp.where(x > 0, xp.nan, x)),
    "unstack": lambda xp, x: xp.unstack(x, axis=1),
    "vecdot": lambda xp, x: xp.vecdot(x * 1j, x.mT.mT * 1j, axis=-2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_portable_program_gives_the_same_values_and_dtypes(name):
    x = np.array([[2.0, -1.0, 2.0], [0.0, 3.0, -1.0]])
    expected = expected_of(PROGRAMS[name], x)
    with gx.enable_x64():
        actual = PROGRAMS[name](gnp.asarray(x).__array_namespace__(), gnp.asarray(x))
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(gx.tree.leaves(actual), gx.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, np.from_dlpack(theirs), rtol=1e-14, strict=True)


def test_the_namespace_describes_itself():
    ours, theirs = gnp.__array_namespace_info__(), strict.__array_namespace_info__()
    assert ours.capabilities().keys() == theirs.capabilities().keys()
    assert ours.default_device() == gnp.ones(1).device and ours.default_device() in ours.devices()
    assert list(ours.dtypes(kind="real floating")) == ["float32"]
    with gx.enable_x64():
        for kind in (None, "integral", ("bool", "complex floating")):
            assert ours.dtypes(kind=kind).keys() == theirs.dtypes(kind=kind).keys()
        assert ours.default_dtypes()["indexing"] == gnp.argmax(gnp.ones(2)).dtype == np.int64
    assert gnp.ones(1).__array_namespace__(api_version=gnp.__array_api_version__) is gnp
    with pytest.raises(ValueError, match="api_version"):
        gnp.ones(1).__array_namespace__(api_version="2020.01")


MAKERS = {
    **dict.fromkeys(["zeros", "ones", "empty", "eye", "arange", "asarray", "array"], (2,)),
    **dict.fromkeys(["zeros_like", "ones_like", "empty_like"], (np.ones(2),)),
    "full": (2, 7),
    "full_like": (np.ones(2), 7),
    "linspace": (0, 1),
    "astype": (np.ones(2), int),
}


@pytest.mark.parametrize("name", MAKERS)
def test_functions_that_make_arrays_take_a_device(name):
    make, device = lambda **where: getattr(gnp, name)(*MAKERS[name], **where), gx.devices()[0]
    assert make(device=device).device == device
    np.testing.assert_array_equal(make(device=device), make(), strict=True)
    with pytest.raises(ValueError, match="device"):
        make(device="somewhere")


def test_a_portable_function_can_be_traced():
    def shifted(x):
        return x.to_device(x.device) + x.__array_namespace__().arange(2, device=x.device)

    np.testing.assert_array_equal(gx.jit(shifted)(gnp.ones(2)), [1, 2])


def test_a_refused_copy_is_an_error():
    x = gnp.ones(2)
    assert gnp.asarray(x, gnp.float32, copy=False) is x
    with pytest.raises(ValueError, match="needs a copy"):
        gnp.asarray(x, gnp.int32, copy=False)


@pytest.mark.parametrize(
    ("name", "mantissa", "largest"),
    [
        ("float8_e4m3fn", 3, 448),
        ("float8_e5m2", 2, 57344),
        ("bfloat16", 7, 2.0**128 - 2.0**120),
        ("float16", 10, 65504),
        ("float32", 23, 2.0**128 - 2.0**104),
        ("complex64", 23, 2.0**128 - 2.0**104),
    ],
)
def test_finfo(name, mantissa, largest):
    for given in (name, getattr(gnp, name), gnp.zeros(1, name)):
        info = gnp.finfo(given)
        assert (float(info.eps), float(info.max), float(info.min)) == (2.0**-mantissa, largest, -largest)
        assert float(info.smallest_subnormal) == float(info.smallest_normal) * float(info.eps)
        assert str(info.dtype) in repr(info) + str(info)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_iinfo(bits):
    signed, unsigned = gnp.iinfo(getattr(gnp, f"int{bits}")), gnp.iinfo(f"uint{bits}")
    assert (signed.bits, signed.min, unsigned.max) == (bits, -(2 ** (bits - 1)), 2**bits - 1)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_keeps_the_type_and_outlives_the_original(duplicate):
    for x in (gnp.asarray(1.5), gnp.arange(3, dtype=ml_dtypes.bfloat16), gx.random.key(3)):
        twin, text = duplicate(x), repr(x)
        x.delete()
        assert repr(twin) == text


def test_a_traced_value_can_be_copied_but_not_pickled():
    assert gx.grad(lambda x: copy.deepcopy({"x": x})["x"] * copy.copy(x))(3.0) == 6
    assert gx.jit(copy.deepcopy)(3.0) == 3
    with pytest.raises(gx.errors.ConcretizationTypeError, match="pickle"):
        gx.jit(pickle.dumps)(3.0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2"])
def test_format(dtype):
    x = gnp.asarray(1.5, dtype)
    assert f"{x:6.2f}|{x}|{gnp.asarray(255):#x}|{gnp.arange(2)}" == "  1.50|1.5|0xff|[0 1]"


def test_numpy_functions_take_arrays():
    host = np.arange(6, dtype=np.float32).reshape(2, 3)
    functions = [np.sin, np.sum, np.mean, np.std, np.max, np.argmax, np.cumsum, np.sort, np.argsort, np.transpose]
    functions += [np.ravel, np.squeeze, np.round, np.median, np.nonzero, np.linalg.norm, np.concatenate, np.trace]
    functions += [np.any, np.prod, np.var, np.ptp, np.diagonal, np.real, np.copy, np.unique, np.cumprod]
    functions += [lambda x: np.reshape(x, -1), lambda x: np.clip(x, 1, 2), lambda x: np.take(x, [1], axis=1)]
    functions += [lambda x: np.repeat(x, 2), lambda x: np.moveaxis(x, 0, 1), lambda x: np.searchsorted(x[0], 1)]
    for function in functions:
        np.testing.assert_allclose(function(gnp.asarray(host)), function(host), rtol=1e-6)
    with pytest.raises(IndexError, match="out of bounds"):
        np.take(gnp.asarray(host), [6])


def test_matplotlib_draws_arrays():
    from matplotlib.figure import Figure

    axes, x = Figure().subplots(), gnp.linspace(0, 1, 4)
    (line,) = axes.plot(x, x**2)
    image = axes.imshow(gnp.outer(x, x))
    np.testing.assert_allclose(line.get_xydata()[:, 1], np.linspace(0, 1, 4) ** 2, rtol=1e-6)
    assert image.get_array().shape == (4, 4) and axes.hist(x, 2)[0].tolist() == [2, 2]
