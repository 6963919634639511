"""One version for all packages, and advice that never sends pip to an index for one of them."""

import re
import tomllib
from pathlib import Path

import pytest

import gradix
from gradix._base import installation

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("name", "folder"), installation.FOLDERS.items())
def test_a_package_has_the_version_and_licence_of_the_whole(name, folder):
    package = ROOT / "packages" / folder
    project = tomllib.loads((package / "pyproject.toml").read_text("utf-8"))["project"]
    assert (project["name"], project["version"]) == (name, gradix.__version__)
    own = [line for line in project["dependencies"] if line.startswith("gradix")]
    assert own == ([] if name == "gradix" else [f"gradix=={gradix.__version__}"])
    assert (package / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_every_package_at_another_version_is_named(tmp_path, monkeypatch):
    for release in "gradix_cuda-0.0.1", "gradix_nn-9.0", "gradix_toy-3.0":
        (tmp_path / f"{release}.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(installation, "_origin", dict)
    with pytest.raises(ImportError) as caught:
        installation.require_one_version()
    assert str(caught.value) == (
        f"gradix {gradix.__version__} cannot work with gradix-cuda 0.0.1 and gradix-nn 9.0: all of its packages must "
        "have one version. Run `pip install ./packages/cuda-plugin ./packages/nn` in a checkout of gradix "
        f"{gradix.__version__}."
    )


def test_no_command_gives_pip_the_bare_name_of_a_package():
    files = [*ROOT.glob("*.md"), *ROOT.glob("[de]*/*.md"), *ROOT.glob("packages/*/*.md")]
    files += ROOT.glob("packages/*/src/**/*.py")
    bare = re.compile(r"""pip install (?:[^`\n#]* )?["']?gradix[\w\[\]-]*(?:[`"'\n]| (?!@))""")
    assert [path.name for path in files if bare.search(path.read_text("utf-8"))] == []
