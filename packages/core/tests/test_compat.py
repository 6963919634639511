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
    assert compat.stand_in(name) == expected


@pytest.mark.parametrize("as_module", [False, True])
def test_a_program_for_jax_gets_gradix_and_its_own_arguments(as_module, tmp_path):
    (tmp_path / "program.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    target = ["-m", "program"] if as_module else [tmp_path / "program.py"]
    result = python("-m", "gradix.compat", *target, "--help", "x", cwd=tmp_path if as_module else None)
    assert result.stdout == "True True __main__ ['--help', 'x']\n", result.stderr


def test_installing_too_late_is_refused():
    with pytest.raises(RuntimeError, match="pytest is already imported"):
        compat.install({"pytest": "gradix"})


@pytest.mark.parametrize(("arguments", "message"), [([], "script.py"), (["-m"], "script.py"), (["no.py"], "no file")])
def test_a_bad_command_line_is_explained(arguments, message):
    with pytest.raises(SystemExit, match=message):
        compat.main(arguments)
