"""Built packages, and new environments to install them in. `nox -s packages` runs this folder, which needs an index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, status=0, **variables):
    """The output of a command that knows nothing of the checkout, or of the options under which the tests run."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GRADIX_", "PYTHONPATH"))}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=inherited | variables, **options)
    assert done.returncode == status, done.stdout
    return done.stdout


class Environment:
    """An empty virtual environment, and a working folder outside the checkout."""

    def __init__(self, folder):
        self.folder, self.interpreter = folder, folder / "venv" / "bin" / "python"
        run("uv", "venv", "--python", sys.executable, folder / "venv")

    def install(self, *requirements):
        run("uv", "pip", "install", "--python", self.interpreter, *requirements, cwd=self.folder)

    def pip(self, *arguments):
        """The installer that the manual names. It is much slower."""
        return run(sys.executable, "-m", "pip", "--python", self.interpreter, *arguments, cwd=self.folder)

    def python(self, *arguments, status=0):
        return run(self.interpreter, *arguments, cwd=self.folder, status=status, GRADIX_CACHE_DIR=self.folder / "cache")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the packages as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "packages", folder / "packages", ignore=shutil.ignore_patterns("tests", "__pycache__"))
    run("git", "init", cwd=folder)
    run("git", "add", "packages", cwd=folder)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    run("git", *author, "commit", "--message=Packages", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def wheels(repository, tmp_path_factory):
    """By import name. Each is built from its sdist, which lies beside it."""
    folder = tmp_path_factory.mktemp("dist")
    for package in (repository / "packages").iterdir():
        run("uv", "build", "--out-dir", folder, package)
    return {wheel.name.partition("-")[0]: wheel for wheel in folder.glob("*.whl")}
