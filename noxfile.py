"""Development tasks. `nox` runs what CI runs; `nox -l` lists the rest. Arguments after `--` go to the tool."""

import nox

nox.options.reuse_venv = "yes"


def install(session: nox.Session) -> None:
    if session.venv_backend != "none":
        session.install("-r", "requirements-dev.txt")


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style and formatting of all code."""
    install(session)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Check the packages' type annotations."""
    install(session)
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests."""
    install(session)
    session.run("python", "-m", "pytest", *session.posargs)


@nox.session(default=False)
def gpu(session: nox.Session) -> None:
    """Run the tests with an NVIDIA GPU as the default device, and fail if there is none."""
    install(session)
    if session.venv_backend != "none":
        session.install("-e", "packages/cuda-plugin[cuda13]")
    session.run("python", "-c", "import gradix; print(gradix.devices('cuda'))")
    session.run("python", "-m", "pytest", *session.posargs, env={"GRADIX_DEFAULT_MATMUL_PRECISION": "highest"})


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Check random programs that the tests do not: nox -s fuzz -- --seeds 5000:9000"""
    install(session)
    session.run("python", "-m", "gradix.testing", *(session.posargs or ["--seeds", "1000:3000"]))


@nox.session(default=False)
def benchmark(session: nox.Session) -> None:
    """Time gradix beside JAX: nox -s benchmark -- --peer-python PYTHON_WITH_JAX loops"""
    install(session)
    session.run("python", "benchmarks/run.py", *session.posargs)


@nox.session(default=False)
def differential(session: nox.Session) -> None:
    """Hold the array functions against JAX's: nox -s differential -- --peer-python PYTHON_WITH_JAX [--timing]"""
    install(session)
    session.run("python", "tools/differential/run.py", *session.posargs)
