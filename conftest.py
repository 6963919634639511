"""What every test shares: the IR verifier, an empty compilation cache, and two workers for a full run."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

WORKERS = 2
# Tests of how arrays and processes on the host behave.
ABOUT_THE_HOST = {"test_code_caches", "test_dlpack", "test_hot_functions", "test_lazy_loading", "test_processes"}

# Set in the environment, so that they hold before gradix is imported and reach the tests' subprocesses too.
_cache = tempfile.TemporaryDirectory(prefix="gradix-tests-", ignore_cleanup_errors=True)
os.environ["GRADIX_CACHE_DIR"] = _cache.name
os.environ["GRADIX_ENABLE_CHECKS"] = "1"
os.environ["GRADIX_TRACEBACK_FILTERING"] = "off"


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Runs the whole suite in parallel unless `-n` says otherwise. Named files start sooner without workers."""
    whole_suite = config.args_source is pytest.Config.ArgsSource.TESTPATHS and not config.option.usepdb
    is_controller = config.pluginmanager.hasplugin("xdist") and not hasattr(config, "workerinput")
    if whole_suite and is_controller and config.option.numprocesses is None:
        config.option.numprocesses = WORKERS
    return (yield)


class CudaModule(pytest.Module):
    """Skipped before it is imported, as NVIDIA's bindings may be missing too. In CI a missing tool is a failure."""

    def collect(self):
        missing = "Linux" if sys.platform != "linux" else None if shutil.which("g++") else "g++"
        if missing == "Linux" or (missing and not os.environ.get("CI")):
            pytest.skip(f"The CUDA tests need {missing}, to run kernels on the CPU in place of a GPU.")
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return CudaModule.from_parent(parent, path=module_path) if module_path.parent.parent.name == "cuda-plugin" else None


@pytest.fixture(scope="session", autouse=True)
def has_accelerator():
    """Tolerances are those of float32, so products on an accelerator must not round to fewer bits."""
    from gradix import config, default_backend

    if default_backend() == "cpu":
        return False
    config.update("default_matmul_precision", "highest")
    os.environ["GRADIX_DEFAULT_MATMUL_PRECISION"] = "highest"
    return True


@pytest.fixture(scope="session", autouse=True)
def heeds_ctrl_c():
    """A shell's background job ignores it, and tests that end an endless loop with it would hang."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def on_the_cpu(has_accelerator):
    """For a test of the CPU's schedules or memory. It holds in subprocesses too."""
    from gradix import config

    with contextlib.ExitStack() as stack:
        if has_accelerator:
            stack.enter_context(config.override("platforms", "cpu"))
            stack.enter_context(pytest.MonkeyPatch.context()).setenv("GRADIX_PLATFORMS", "cpu")
        yield


@pytest.fixture(autouse=True)
def cpu_tests_stay_on_the_cpu(request):
    """Every other test runs on the default device, which is a GPU if there is one."""
    if request.path.parent.parent.name == "cpu-plugin" or request.path.stem in ABOUT_THE_HOST:
        request.getfixturevalue("on_the_cpu")


@pytest.fixture
def eight_devices(on_the_cpu):
    """For the tests of sharding. Every other test has one CPU device."""
    import gradix

    with gradix.config.override("platforms", "cpu"), gradix.config.override("num_cpu_devices", 8):
        yield gradix.devices()


@pytest.fixture
def mpiexec():
    """Starts Python in several processes on this machine, and gives the launcher. None outlives the test."""
    launchers = []

    def start(count, *arguments):
        command = [Path(sys.executable).with_name("mpiexec"), "-n", str(count), sys.executable, *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        launchers.append(subprocess.Popen(command, env=os.environ | {"GRADIX_PLATFORMS": "cpu"}, text=True, **pipes))
        return launchers[-1]

    yield start
    for launcher in launchers:
        with launcher:
            launcher.terminate()


def pytest_unconfigure():
    _cache.cleanup()
