"""Development tasks. `nox -l` lists them; see docs/development.md. Arguments after `--` go to the tool."""

import tomllib
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv"

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
PROJECTS = [tomllib.loads(path.read_text("utf-8"))["project"] for path in Path("packages").glob("*/pyproject.toml")]
DEVELOPMENT = "--requirements=requirements-dev.txt"
# The other tests state dtypes or random bits that hold in 32-bit mode, and turn on 64 bits where they need them.
FOR_BOTH_WIDTHS = [
    "packages/core/tests/test_arrays_lax.py",
    "packages/core/tests/test_arrays_numpy.py",
    "packages/core/tests/test_checkify.py",
    "packages/core/tests/test_primitive_rules.py",
    "packages/core/tests/test_vmap.py",
    "packages/cpu-plugin/tests/test_cpu_conformance.py",
    "packages/cpu-plugin/tests/test_factorisations.py",
    "packages/cpu-plugin/tests/test_fourier.py",
    "tests/test_random_programs.py",
]


def install(session: nox.Session, *arguments: str) -> None:
    if session.venv_backend != "none":
        session.install(*arguments)


def oldest_dependencies(session: nox.Session) -> str:
    """An option that holds each dependency to the oldest release that the packages allow and this Python can have."""
    folder = Path(session.create_tmp())
    floors, pins = folder / "floors.in", folder / "oldest.txt"
    lines = [line for project in PROJECTS for line in project["dependencies"] if not line.startswith("gradix")]
    floors.write_text("\n".join(lines))
    options = "--quiet", "--resolution=lowest-direct", "--only-binary=:all:", "--no-deps", f"--output-file={pins}"
    session.run_install("uv", "pip", "compile", *options, floors, external=True)
    return f"--constraints={pins}"


def pytest(session: nox.Session, *arguments: str, **variables: str) -> None:
    session.run("python", "-m", "pytest", *arguments, *session.posargs, env=variables)


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style and formatting of all code, and that imports follow the layers."""
    install(session, DEVELOPMENT)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache")


@nox.session(python=PYTHONS[0])  # Newer Pythons bring a NumPy whose stubs the oldest cannot parse.
def types(session: nox.Session) -> None:
    """Check the packages' annotations, and the types that a user's script sees."""
    install(session, DEVELOPMENT)
    session.run("mypy", *session.posargs)


@nox.session(python=PYTHONS)
@nox.parametrize("bits", [32, 64], ids=["32-bit", "64-bit"])
@nox.parametrize("dependencies", ["oldest", "newest"], ids=["oldest", "newest"])
def tests(session: nox.Session, dependencies: str, bits: int) -> None:
    """Run the tests."""
    install(session, DEVELOPMENT, oldest_dependencies(session) if dependencies == "oldest" else "--upgrade")
    if bits == 64:
        pytest(session, *([] if session.posargs else FOR_BOTH_WIDTHS), GRADIX_ENABLE_X64="1")
    else:
        pytest(session)


@nox.session
def packages(session: nox.Session) -> None:
    """Build the wheels and sdists, and use each as a user would, with only its declared dependencies."""
    install(session, "pip>=23.1", "pytest", "uv")
    pytest(session, "--confcutdir=tests/installation", "tests/installation/")


@nox.session
def downstream(session: nox.Session) -> None:
    """Run the tests of gradix_nn and gradix_diffeq against built wheels, with no source tree to import from."""
    wheels = Path(session.create_tmp())
    for package in "core", "cpu-plugin", "diffeq", "nn":
        session.run("uv", "build", "--quiet", "--wheel", f"--out-dir={wheels}", f"packages/{package}", external=True)
    session.install("--requirements=tests/requirements.txt", *map(str, wheels.glob("*.whl")))
    pytest(session, *(() if session.posargs else ("--numprocesses=2", "packages/diffeq", "packages/nn")))


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual in site/, and fail on any warning. To read it as you edit: nox -s docs -- serve"""
    install(session, DEVELOPMENT, "--requirements=docs/requirements.txt")
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict")


@nox.session(default=False)
def gpu(session: nox.Session) -> None:
    """Run the tests with an NVIDIA GPU as the default device, and fail if there is none."""
    install(session, DEVELOPMENT, "--editable=./packages/cuda-plugin[cuda13]")
    session.run("python", "-c", "import gradix; print(gradix.devices('cuda'))")
    pytest(session)


@nox.session(default=False)
def peer(session: nox.Session) -> None:
    """Hold the array functions against JAX's: nox -s peer -- --peer-python PYTHON_WITH_JAX [--timing]"""
    install(session, DEVELOPMENT)
    session.run("python", "tools/differential/run.py", *session.posargs)


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Check random programs that the tests do not: nox -s fuzz -- --seeds 5000:9000"""
    install(session, DEVELOPMENT)
    session.run("python", "-m", "gradix.testing", *(session.posargs or ["--seeds", "1000:3000"]))


@nox.session(default=False)
def guard(session: nox.Session) -> None:
    """Run programs and routines between guard pages, to catch stray accesses: nox -s guard -- --seeds 0:1000"""
    install(session)
    session.run("python", "tools/guard_pages.py", *session.posargs)


@nox.session(default=False)
def memory(session: nox.Session) -> None:
    """Check that 10,000 compilations and a million calls leave memory flat."""
    install(session)
    session.run("python", "tools/memory_growth.py", *session.posargs)


@nox.session(default=False)
def benchmark(session: nox.Session) -> None:
    """Time gradix beside JAX: nox -s benchmark -- --peer-python PYTHON_WITH_JAX loops"""
    install(session, DEVELOPMENT)
    session.run("python", "benchmarks/run.py", *session.posargs)
