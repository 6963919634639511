"""Errors and warnings of eager functions show the user's frames alone, and the functions stay what they were."""

import importlib
import inspect
import pickle
import pkgutil
import traceback
import types
from pathlib import Path

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._base.tracebacks import boundary

OURS = (str(Path(gx.__file__).parent), "<gradix")
LIBRARIES = ["lax", "nn", "numpy", "random", "scipy"]
MODULES = [
    "gradix",
    *[f"gradix.{name}" for name in [*LIBRARIES, "image", "ops"]],
    *[
        f"gradix.{name}"
        for name in ("ad_checkpoint", "core", "custom_derivatives", "dlpack", "dtypes", "ref", "sharding")
    ],
    *[
        module.name
        for name in LIBRARIES
        for module in pkgutil.walk_packages(getattr(gx, name).__path__, f"gradix.{name}.")
        if "._" not in module.name
    ],
]
INTERNAL_METHODS = ("_scalar", "known_value")


class Wrong:
    """No function takes it."""


@pytest.fixture(autouse=True)
def filtering():
    with gx.config.override("traceback_filtering", "auto"):
        yield


def our_frames(function, *args, **kwargs):
    """Those of the exception that the call raises, or None if it returns."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return [frame.name for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(OURS)]
    return None


def with_wrong_arguments(function):
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    keywords = {p.name: Wrong() for p in required if p.kind is p.KEYWORD_ONLY}
    return (
        our_frames(function, *[Wrong() for p in required if p.name not in keywords], **keywords) if required else None
    )


def public_functions(name):
    """A module that is not a list of exports also holds what it imports for its own use."""
    module = importlib.import_module(name)
    source = Path(module.__file__).read_text("utf-8")
    for key in getattr(module, "__all__", None) or [key for key in vars(module) if key[0] != "_"]:
        value = getattr(module, key)
        home = getattr(value, "__module__", "")
        is_offered = hasattr(module, "__all__") or home == name or f" as {key}\n" in source
        if is_offered and callable(value) and not isinstance(value, type) and home.startswith("gradix"):
            yield f"{name}.{key}", value


def test_no_public_function_shows_our_frames():
    found = {name: with_wrong_arguments(f) for module in MODULES for name, f in public_functions(module)}
    assert {name: frames for name, frames in found.items() if frames} == {}
    assert list(found.values()).count([]) > 900


def test_no_method_or_operator_of_an_array_shows_our_frames():
    deleted = gnp.ones((2, 2))
    deleted.delete()
    names = [name for name in vars(gx.Array) if callable(getattr(gx.Array, name)) and name not in INTERNAL_METHODS]
    found = {}
    for name in names:
        for x, arguments in [(deleted, ()), (deleted, (1,)), (gnp.ones(2), (Wrong(),)), (gnp.ones(2), ([], Wrong()))]:
            found.setdefault(name, []).append(our_frames(getattr(x, name), *arguments))
    assert {name: calls for name, calls in found.items() if any(calls)} == {}
    assert sum([] in calls for calls in found.values()) > 80


def test_no_method_of_another_object_shows_our_frames():
    x = gnp.arange(3.0)
    makers = gx.scipy.stats.gaussian_kde, gx.scipy.interpolate.RegularGridInterpolator
    owners = x.at[Wrong()], gnp.add, gnp.subtract, makers[0](x)
    methods = [
        m
        for owner in owners
        for name, m in inspect.getmembers(owner, inspect.ismethod)
        if not name.startswith(("_", "tree_"))
    ]
    functions = [*makers, makers[1]((x,), x), gnp.vectorize(abs), gx.nn.initializers.he_normal()]
    functions += [gnp.r_.__getitem__, gnp.mgrid.__getitem__, gnp.float32.__call__]
    assert [f for f in methods + functions if with_wrong_arguments(f)] == []
    assert [our_frames(f) for f in (x.at[9].get, lambda: x.mT, lambda: len(x[0]), lambda: gnp.add(x, x[:2]))] == [
        []
    ] * 4


def test_the_users_frames_stay_and_ours_come_back_when_asked():
    def row_function(row):
        return gnp.reshape(row, 7)

    with pytest.raises(TypeError, match="GRADIX_TRACEBACK_FILTERING=off") as caught:
        gnp.apply_along_axis(row_function, 0, gnp.ones(3))
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["row_function"]
    with gx.config.override("traceback_filtering", "off"):
        assert "reshape" in our_frames(gnp.reshape, gnp.ones(3), 7)


def test_a_function_is_one_object_under_all_its_names_and_pickles_as_itself():
    names = {}
    for module in MODULES:
        for name, function in public_functions(module):
            if type(function) is types.FunctionType and function.__name__ != "<lambda>":
                assert pickle.loads(pickle.dumps(function)) is function, name
                # Whichever module is used first becomes its home.
                assert getattr(importlib.import_module(module), function.__name__) is function, name
                names.setdefault(inspect.unwrap(function), {})[function] = name
    assert [list(aliases.values()) for aliases in names.values() if len(aliases) > 1] == []
    assert gnp.linalg.matmul is gnp.matmul and gx.Array.sum is gnp.sum and gx.ad_checkpoint.remat is gx.remat


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (lambda: locals(), (), {}),
        (lambda a, b=2, /, c=3, *, d, error=5: locals(), (1,), {"d": 4}),
        (lambda a, /, *rest, function=None, **options: locals(), (1, 2, 3), {"a": 4, "function": 5}),
        (lambda a, b=2, **options: (lambda: (a, b, options))(), (), {"b": 3, "a": 1, "c": 4}),
    ],
)
def test_a_boundary_has_the_parameters_of_its_function(function, args, kwargs):
    wrapped = boundary(function)
    assert inspect.signature(wrapped, follow_wrapped=False) == inspect.signature(function)
    assert wrapped(*args, **kwargs) == function(*args, **kwargs)


@pytest.mark.parametrize("name", ["add", "mul", "max", "min", "bitwise_and", "bitwise_or", "bitwise_xor"])
def test_a_fold_still_knows_the_public_functions(name):
    program = gx.make_jaxpr(lambda x: lax.reduce(x, 1, getattr(lax, name), (0,)))(gnp.arange(64))
    assert "reduce" in str(program) and "slice" not in str(program)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: gnp.ones(2, int).at[0].set(0.5),
        lambda: gnp.put_along_axis(gnp.ones(2, int), gnp.zeros(1, int), 0.5, 0, inplace=False),
        lambda: gnp.full(2, gnp.asarray(1j), float),
        lambda: gnp.ones(2).sum(dtype=np.float64),
        lambda: gnp.ones((2, 2)) + gnp.ones(2),
        lambda: gx.scipy.signal.stft(gnp.ones(4)),
    ],
)
def test_a_warning_comes_from_the_users_line(mistake):
    with gx.enable_x64(False), gx.numpy_rank_promotion("warn"), pytest.warns() as caught:
        mistake()
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, mistake.__code__.co_firstlineno)}
