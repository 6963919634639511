"""A process loads only what it uses, and cannot tell."""

import ast
import importlib
import importlib.metadata
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gradix._base.entry_points import entry_points

SOURCES = {
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in (Path(__file__).parents[1] / "packages" / name / "src" for name in ("core", "diffeq", "nn"))
    for path in sorted(folder.rglob("*.py"))
}
LAZY_PACKAGES = [name for name, path in SOURCES.items() if "lazy_exports(__name__" in path.read_text("utf-8")]

PROGRAM = """
import sys, numpy as np, gradix as gx, gradix.numpy as gnp
loss = lambda w, xs: gx.lax.scan(lambda h, x: (gnp.tanh(h @ w + x), None), xs[0], xs)[0].sum()
print(gx.jit(gx.grad(loss))(np.eye(4, dtype="f"), np.ones((3, 4), "f")).sum(), *sys.modules)
"""


def run(script, *arguments, **variables):
    command, environment = [sys.executable, "-c", script, *arguments], os.environ | variables
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_a_warm_start_loads_neither_the_compiler_nor_what_the_program_does_not_use(tmp_path):
    cold, warm = [run(PROGRAM, GRADIX_CACHE_DIR=str(tmp_path), GRADIX_PLATFORMS="cpu") for _ in range(2)]
    assert cold[0] == warm[0]
    compiler = {"gradix._compiler.simplify", "gradix._compiler.writer", "gradix.backend.kernel", "gradix_cpu.emit"}
    unused = {"gradix._sharding.partition", "gradix._debug", "gradix.numpy._sorting", "importlib.metadata", "numpy.ma"}
    assert compiler <= set(cold)
    assert not (compiler | unused) & set(warm)


@pytest.mark.parametrize("name", LAZY_PACKAGES)
def test_a_package_has_the_names_that_a_type_checker_sees(name):
    package, expected, starred = importlib.import_module(name), {}, {}
    for statement in ast.parse(SOURCES[name].read_text("utf-8")).body:
        if isinstance(statement, ast.If):
            exec(compile(ast.Module(statement.body, []), name, "exec"), {}, expected)
    exec(f"from {name} import *", starred)
    assert set(expected) <= set(dir(package))
    for key, value in expected.items():
        found = getattr(package, key)
        assert found is vars(package)[key] and (found is value or found.__wrapped__ is value)
    assert {key for key in expected if not key.startswith("_")} <= set(starred)
    with pytest.raises(AttributeError, match=f"module '{name}' has no attribute 'missing'"):
        package.missing  # noqa: B018


def test_loading_a_module_reads_no_option_and_computes_nothing():
    """So it does not matter if that happens under a trace, or in a block that overrides an option."""
    script = """
import importlib, sys
from gradix._base.config import OPTIONS, Config
from gradix._tracing.core import Trace
for option in OPTIONS:
    setattr(Config, option, property(lambda self: 1 / 0))
with Trace():  # It refuses every primitive.
    print(len([importlib.import_module(name) for name in sys.argv[1:]]))
"""
    modules = [name for name in SOURCES if not name.startswith("gradix.testing")]
    assert run(script, *modules) == [str(len(modules))]


def test_threads_can_race_to_the_first_use_of_every_name():
    script = """
import concurrent.futures, importlib, random, sys, gradix
sys.setswitchinterval(1e-5)
def use_all(seed):
    found = {}
    for name in random.Random(seed).sample(sys.argv[1:], len(sys.argv) - 1):
        package = importlib.import_module(name)
        for key in random.Random(seed).sample(package.__all__, len(package.__all__)):
            found[name, key] = getattr(package, key)
    return found, gradix.numpy.arange(4.0).sort().cumsum().tolist()
results = list(concurrent.futures.ThreadPoolExecutor(4).map(use_all, range(4)))
assert all(value is results[0][0].get(key, value) for found, _ in results for key, value in found.items())
print(all(sums == [0, 1, 3, 6] for _, sums in results))
"""
    assert run(script, *LAZY_PACKAGES) == ["True"]


def test_sharded_types_bring_their_own_rules():
    script = """
import gradix as gx
with gx.set_mesh(gx.make_mesh((2,), ("x",))):
    x = gx.reshard(gx.numpy.arange(4.0), gx.P("x"))
    print(gx.typeof(gx.jit(lambda x: x * 2)(x)))
"""
    assert run(script, GRADIX_NUM_CPU_DEVICES="2", GRADIX_PLATFORMS="cpu") == ["float32[4@x]"]


def test_lapack_loads_without_scipy_linalg_and_leaves_it_whole():
    script = """
import sys, numpy as np, gradix as gx
values = gx.jit(gx.numpy.linalg.eigvalsh)(np.diag(np.arange(40, dtype="f")))
print(round(float(values[-1])), "scipy.linalg" in sys.modules)
import scipy.linalg.cython_lapack
print("dsyevd" in scipy.linalg.cython_lapack.__pyx_capi__, scipy.linalg.det(2 * np.eye(3)))
"""
    assert run(script, GRADIX_PLATFORMS="cpu") == ["39", "False", "True", "8.0"]


@pytest.mark.parametrize("zipped", [False, True])
def test_entry_points_are_those_that_the_standard_library_finds(tmp_path, monkeypatch, zipped):
    files = {
        "first/a_b-2.dist-info": "[other]\nw = os\n\n[sample]\n# x = no\nx = os.path:join\n y=os : path.sep [extra]\n",
        "first/c.egg-info": "[sample]\nz = sys\n",
        "second/A.B-1.dist-info": "[sample]\nshadowed = os\n",
    }
    for folder, text in files.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "entry_points.txt").write_text(text)
        (tmp_path / folder / "METADATA").write_text(f"Name: {Path(folder).stem.partition('-')[0]}\n")
    for entry in ("second", "first"):
        monkeypatch.syspath_prepend(tmp_path / entry)
    if zipped:
        with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
            archive.writestr("d-1.dist-info/entry_points.txt", "[sample]\nzipped = os\n")
            archive.writestr("d-1.dist-info/METADATA", "Name: d\n")
        monkeypatch.syspath_prepend(tmp_path / "more.zip")
    expected = {entry.name: entry.load() for entry in importlib.metadata.entry_points(group="sample")}
    assert len(expected) == 3 + zipped
    assert {entry.name: entry.load() for entry in entry_points("sample")} == expected


@pytest.mark.parametrize("name", LAZY_PACKAGES)
def test_type_checkers_do_not_see_the_loader(name):
    assert "\nelse:\n    __getattr__ = " in SOURCES[name].read_text("utf-8")
