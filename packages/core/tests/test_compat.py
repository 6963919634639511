import importlib
import subprocess
import sys

import pytest

from gradix import compat

SCRIPT = """
import sys
import jax.tree_util
from jax.tree import leaves
import gradix, neighbour
print(jax is gradix, leaves is gradix.tree.leaves, __name__, sys.argv[1:])
"""


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd, timeout=120)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("jax.numpy.linalg", "gradix.numpy.linalg"), ("equinox.nn", "gradix_nn.struct"), ("jaxlib", None), ("flax", None)],
)
def test_the_longest_alias_wins(name, expected):
    aliases = {"jax": "gradix", "equinox": "gradix.struct", "equinox.nn": "gradix_nn.struct", "flax.nnx": "gradix_nn"}
    assert compat.stand_in(name, aliases) == expected


@pytest.mark.parametrize("as_module", [False, True])
def test_a_program_for_jax_gets_gradix_and_its_own_arguments(as_module, tmp_path):
    (tmp_path / "program.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    target = ["-m", "program"] if as_module else [tmp_path / "program.py"]
    result = python("-m", "gradix.compat", *target, "--help", "x", cwd=tmp_path if as_module else None)
    assert result.stdout == "True True __main__ ['--help', 'x']\n", result.stderr


def offer(folder, distribution, aliases):
    metadata = folder / f"{distribution}-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {distribution}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[gradix.aliases]\n{aliases}\n")


LIBRARY_USER = """
import importlib.util
import jax, jax.numpy as jnp, chex
from flax import linen
print(linen.__name__, chex.ORIGIN, importlib.util.find_spec("jax.absent"), jnp.ones(1).dtype, jax.config.jax_platforms)
try:
    import jax._src.core
except ModuleNotFoundError as error:
    print(error)
"""


def test_offered_aliases_real_libraries_and_the_variables_of_jax(tmp_path, monkeypatch):
    offer(tmp_path, "layers", "flax.linen = layers")
    (tmp_path / "layers.py").touch()
    (tmp_path / "chex.py").write_text("import jax.typing; ORIGIN = 'real'")
    (tmp_path / "program.py").write_text(LIBRARY_USER)
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.delenv("GRADIX_PLATFORMS", raising=False)
    result = python("-m", "gradix.compat", "-m", "program", cwd=tmp_path)
    assert result.stdout == "layers real None float64 cpu\nNo module named 'jax._src'\n", result.stderr


def test_rival_offers_are_refused(tmp_path, monkeypatch):
    offer(tmp_path, "first", "optax = first.optim")
    offer(tmp_path, "second", "optax = second.optim")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match="stand for optax"):
        compat.installed_aliases()


def test_installing_too_late_is_refused():
    with pytest.raises(RuntimeError, match="pytest is already imported"):
        compat.install({"pytest": "gradix"})


@pytest.mark.parametrize(("arguments", "message"), [([], "script.py"), (["-m"], "script.py"), (["no.py"], "no file")])
def test_a_bad_command_line_is_explained(arguments, message):
    with pytest.raises(SystemExit, match=message):
        compat.main(arguments)


def test_what_gradix_itself_stands_for_needs_no_offer():
    assert compat.installed_aliases().items() >= {"jax": "gradix", "equinox": "gradix.struct"}.items()


@pytest.mark.parametrize(("module", "is_explained"), [("jax.absent", True), ("a_package_of_the_users", False)])
def test_a_part_that_gradix_lacks_is_told_from_a_missing_package(module, is_explained, tmp_path):
    (tmp_path / "program.py").write_text(f"import {module}")
    errors = python("-m", "gradix.compat", tmp_path / "program.py").stderr
    assert f"No module named '{module}'" in errors and ("lacks this part" in errors) == is_explained


def test_layers_that_nothing_offers_name_their_package(monkeypatch):
    monkeypatch.setattr(compat, "installed_aliases", dict)
    monkeypatch.delitem(sys.modules, "gradix.struct.nn", raising=False)
    with pytest.raises(ModuleNotFoundError, match="gradix-nn"):
        importlib.import_module("gradix.struct.nn")
