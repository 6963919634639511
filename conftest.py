"""What every test shares: the IR verifier, an empty compilation cache, and two workers for a full run."""

import os
import tempfile

import pytest

WORKERS = 2

# Set in the environment, so that they hold before gradix is imported and reach the tests' subprocesses too.
_cache = tempfile.TemporaryDirectory(prefix="gradix-tests-", ignore_cleanup_errors=True)
os.environ["GRADIX_CACHE_DIR"] = _cache.name
os.environ["GRADIX_ENABLE_CHECKS"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Runs the whole suite in parallel unless `-n` says otherwise. Named files start sooner without workers."""
    whole_suite = config.args_source is pytest.Config.ArgsSource.TESTPATHS and not config.option.usepdb
    is_controller = config.pluginmanager.hasplugin("xdist") and not hasattr(config, "workerinput")
    if whole_suite and is_controller and config.option.numprocesses is None:
        config.option.numprocesses = WORKERS
    return (yield)


def pytest_unconfigure():
    _cache.cleanup()
