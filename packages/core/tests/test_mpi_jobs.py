"""Jobs of real MPI processes on this machine: what they compute, and how they end when one of them fails."""

import contextlib
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gradix as gx
from gradix.backend import Route
from gradix.experimental import multihost_utils

TIMEOUT = 300
# The second process does as the test says, while the first keeps on summing inside one compiled loop.
FAILING = """
import os, signal, sys
import gradix as gx
gx.distributed.initialize()
sums = gx.pmap(lambda x: gx.lax.while_loop(lambda x: x.max() == 0, lambda x: gx.lax.psum(x, "i"), x), "i")
if gx.process_index():
    {}
sums(gx.numpy.zeros((1, 3)))
"""


@pytest.mark.parametrize(("processes", "devices"), [(4, 1), (2, 2)])
def test_programs_on_one_global_mesh(mpiexec, processes, devices):
    launcher = mpiexec(processes, Path(__file__).with_name("mpi_cases.py"), str(devices))
    output, _ = launcher.communicate(timeout=TIMEOUT)
    assert launcher.returncode == 0 and output.count("host_values") == processes, output


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("1 / 0", "process 1 of 2 raised ZeroDivisionError"),
        ("sys.exit()", "has finished"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "Killed"),
        ("sums(gx.numpy.zeros((1, 4)))", "has reached a different exchange"),
    ],
)
def test_a_failing_process_ends_the_job(mpiexec, action, message):
    launcher = mpiexec(2, "-c", FAILING.format(action))
    output, _ = launcher.communicate(timeout=TIMEOUT)
    assert launcher.returncode != 0 and message in output, output


def test_ctrl_c_ends_the_job(mpiexec):
    launcher = mpiexec(2, "-c", FAILING.format("print('started', flush=True)"))
    assert launcher.stdout.readline() == "started\n"
    launcher.send_signal(signal.SIGINT)
    output, _ = launcher.communicate(timeout=TIMEOUT)
    assert launcher.returncode != 0 and "KeyboardInterrupt" in output, output


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("rank or d.initialize(initialization_timeout=0.5)", "wait_for_all_processes_to_call_initialize"),
        ("d.initialize(shutdown_timeout_seconds=0.2); time.sleep(600 * rank)", "for process 1 to shut down"),
        ("d.initialize('localhost:1234', 3, rank)", "mpiexec -n 3"),
        ("gx.devices(); d.initialize()", "must be called before any computation"),
        ("gx.config.update('num_cpu_devices', 1 + rank); d.initialize()", "have ['1 cpu', '2 cpu']"),
    ],
)
def test_a_job_that_cannot_start_or_finish_ends(mpiexec, program, message):
    start = "import os, time, gradix as gx, gradix.distributed as d; rank = int(os.environ['PMI_RANK'])"
    launcher = mpiexec(2, "-c", f"{start}; {program}")
    output, _ = launcher.communicate(timeout=TIMEOUT)
    assert launcher.returncode != 0 and message in output, output


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cluster_detection_method": "k8s"}, ValueError, "mpiexec"),
        ({"local_device_ids": [0, 1]}, ValueError, "one GPU"),
        ({"heartbeat_timeout_seconds": 5}, NotImplementedError, "heartbeat_timeout_seconds"),
        ({"coordinator": "x"}, TypeError, "unexpected keyword"),
    ],
)
def test_arguments_without_an_equivalent_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        gx.distributed.initialize(**arguments)
    assert not gx.distributed.is_initialized()
    gx.distributed.shutdown()


@pytest.mark.parametrize(
    ("arguments", "variables", "refusal"),
    [
        ({"coordinator_address": "localhost:1234"}, {}, "no MPI launcher"),
        ({}, {"JAX_COORDINATOR_ADDRESS": "localhost:1234"}, "no MPI launcher"),
        ({"coordinator_address": "localhost:1234", "num_processes": 2}, {}, "mpiexec -n 2"),
        ({}, {"OMPI_COMM_WORLD_SIZE": "4"}, "OMPI_COMM_WORLD_SIZE=4"),
        ({}, {"SLURM_STEP_NUM_TASKS": "2"}, "SLURM_STEP_NUM_TASKS=2"),
        ({}, {}, None),
        ({"coordinator_address": "localhost:1234", "num_processes": 1, "process_id": 0}, {}, None),
        ({"coordinator_address": "localhost:1234"}, {"PMI_SIZE": "1"}, None),
        ({"cluster_detection_method": "deactivate"}, {"SLURM_STEP_NUM_TASKS": "2"}, None),
    ],
)
def test_a_process_runs_alone_only_if_that_was_meant(arguments, variables, refusal):
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.multiple(
            "gradix.distributed._membership",
            _wait_for_all_processes_to_call_initialize=lambda *_: mock.Mock(index=0, count=1),
            **dict.fromkeys(["importlib", "join", "atexit"], mock.DEFAULT),
            _leave=None,
        ),
    ):
        with pytest.raises((ValueError, RuntimeError), match=refusal) if refusal else contextlib.nullcontext():
            gx.distributed.initialize(**arguments)
        assert gx.distributed.is_initialized() == (refusal is None)


def test_host_values_in_a_process_that_is_alone():
    assert multihost_utils.process_allgather(np.arange(3)).tolist() == [[0, 1, 2]]
    assert multihost_utils.process_allgather([1.5, gx.numpy.ones(1)], tiled=True) == [1.5, 1]
    assert multihost_utils.broadcast_one_to_all({"seed": 7}) == {"seed": 7}
    with pytest.raises(TypeError, match="arrays and numbers"):
        multihost_utils.broadcast_one_to_all(object())


def test_a_route_pairs_each_send_with_a_receive():
    route = Route(((4, 2), (0, 1)), (3, 0, 1, 2), rows=2, row_bytes=8, label="")
    assert route.messages(4) == ([(4, 0), (2, 8)], [(2, 0), (4, 8)])
    assert route.messages(2) == ([(4, 8), (2, 0)], [(4, 0), (2, 8)])
