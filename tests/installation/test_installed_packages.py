"""The packages as a user gets them."""

import email
import re
import shlex
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PACKAGES = ["gradix", "gradix_cpu", "gradix_cuda", "gradix_diffeq", "gradix_nn"]
COMPILE = "import gradix as gx; print(gx.jit(gx.grad(lambda x: x**3))(2.0), gx.default_backend())"

# Modules that need an extra or a library are left out.
IMPORT_EVERYTHING = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
    try:
        importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        assert error.name in ("cuda", "cupy", "mpi4py", "gradix.struct.nn"), error
"""


def run_main_example(environment, *launcher):
    environment.install("matplotlib", "tqdm")
    for name in "lynx_hare.py", "lynx_hare.csv":
        shutil.copy(ROOT / "examples" / name, environment.folder)
    table = environment.python(*launcher, "lynx_hare.py", "--chains=4", "--draws=100")
    assert float(re.search(r"^alpha +(\S+)", table, re.MULTILINE)[1]) == pytest.approx(0.55, rel=0.1)
    assert (environment.folder / "lynx_hare.png").stat().st_size


def follow_advice(environment, message):
    pip, *arguments = shlex.split(re.findall(r"Run `(.*?)`", message)[-1])
    assert pip == "pip"
    environment.pip(*arguments, "--no-compile")


@pytest.mark.parametrize("package", PACKAGES)
def test_a_wheel_and_its_sdist_are_complete(package, wheels, repository):
    (source,) = repository.glob(f"packages/*/src/{package}")
    files = {path.relative_to(source.parent).as_posix() for path in source.rglob("*") if path.is_file()}
    release = wheels[package].name.removesuffix("-py3-none-any.whl")
    with (
        zipfile.ZipFile(wheels[package]) as wheel,
        tarfile.open(wheels[package].with_name(f"{release}.tar.gz")) as sdist,
    ):
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files | {f"{package}/py.typed"}
        licences = wheel.read(f"{release}.dist-info/licenses/LICENSE"), sdist.extractfile(f"{release}/LICENSE").read()
        metadata = email.message_from_bytes(wheel.read(f"{release}.dist-info/METADATA"))
    assert set(licences) == {(ROOT / "LICENSE").read_bytes()}
    assert all(map(metadata.get, ["Summary", "Keywords", "Classifier", "License-Expression", "Requires-Python"]))
    assert "pip install" in metadata.get_payload()


@pytest.mark.parametrize("package", PACKAGES)
def test_a_wheel_needs_only_what_it_declares(package, wheels, environment):
    environment.install(*{wheels["gradix"], wheels[package]})
    environment.python("-c", IMPORT_EVERYTHING, package)


def test_core_and_the_cpu_plugin_run_the_main_example_from_wheels(wheels, environment):
    environment.pip("install", "--no-compile", wheels["gradix"], wheels["gradix_cpu"])
    assert environment.python("-c", COMPILE) == "12.0 cpu\n"
    run_main_example(environment)


def test_core_and_the_cpu_plugin_run_the_main_example_from_git(repository, environment):
    urls = [f"git+{repository.as_uri()}#subdirectory=packages/{folder}" for folder in ("core", "cpu-plugin")]
    environment.pip("install", "--no-compile", *urls)
    run_main_example(environment)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="The stand-in for a GPU needs both.")
def test_core_and_the_cuda_plugin_alone_run_the_main_example(wheels, environment):
    environment.install(wheels["gradix"], wheels["gradix_cuda"], "cuda-bindings==13.*", "pytest")
    assert "No module named" in environment.python("-c", "import gradix_cpu", status=1)
    on_the_stand_in = f"""
import runpy, sys
sys.path.append({str(ROOT / "packages/cuda-plugin/tests")!r})
import cuda_harness, gradix_cuda.plugin
gradix_cuda.plugin._create = cuda_harness.shim_backend
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
    run_main_example(environment, "-c", on_the_stand_in)


@pytest.mark.parametrize("origin", ["wheel", "checkout", "git"])
def test_core_alone_names_a_command_that_adds_a_back_end(origin, wheels, repository, environment):
    places = {"wheel": wheels["gradix"], "checkout": repository / "packages" / "core"}
    environment.install(places.get(origin, f"git+{repository.as_uri()}#subdirectory=packages/core"), "llvmlite")
    follow_advice(environment, environment.python("-c", COMPILE, status=1))
    assert environment.python("-c", COMPILE) == "12.0 cpu\n"


def test_a_mismatch_of_versions_fails_at_import_with_the_command_that_mends_it(wheels, repository, environment):
    old = shutil.copytree(repository / "packages" / "diffeq", environment.folder / "old") / "pyproject.toml"
    old.write_text(re.sub(r'(?m)^version = ".*"', 'version = "0.0.1"', old.read_text()))
    environment.install(wheels["gradix"], old.parent)
    version = wheels["gradix"].name.split("-")[1]
    for package in "gradix", "gradix_diffeq":
        message = environment.python("-c", f"import {package}", status=1)
        assert f"ImportError: gradix {version} cannot work with gradix-diffeq 0.0.1" in message
    follow_advice(environment, message)
    environment.python("-c", "import gradix_diffeq")


def test_a_third_plugin_is_found_and_passes_the_conformance_suite(wheels, environment):
    environment.install(wheels["gradix"], HERE / "toy-plugin", "pytest")
    assert environment.python("-c", COMPILE) == "12.0 toy\n"
    shutil.copy(HERE / "toy-plugin" / "conformance.py", environment.folder)
    environment.python("-m", "pytest", "conformance.py")
    environment.install(wheels["gradix"], wheels["gradix_cpu"])
    assert environment.python("-c", COMPILE) == "12.0 cpu\n"
