"""Collectives between two processes, each on the shim, with a stand-in for NCCL that moves the bytes through MPI.

This shows that the calls have the arguments and the order that CuPy and NCCL document, not that a GPU accepts them.
"""

import collections
import functools

import numpy as np
import pytest
from cuda_harness import shim_backend
from cuda_shim import as_default

import gradix as gx
from gradix import lax
from gradix.experimental.multihost_utils import process_allgather
from gradix.sharding import Mesh
from gradix_cuda.libraries.vendor import Nccl


class NcclDouble:
    """The part of `cupy.cuda.nccl` that gradix uses. Work is queued on the stream, and runs when that gets to it."""

    NCCL_UINT8 = 1

    def __init__(self, driver):
        from mpi4py import MPI

        self.mpi, self.driver, self.grouped, self.calls = MPI, driver, None, collections.Counter()

    def get_unique_id(self):
        return bytes([self.mpi.COMM_WORLD.rank]) * 128

    def NcclCommunicator(self, ndev, commId, rank):
        self.calls["communicator"] += 1
        self.comm = self.mpi.COMM_WORLD.Split(0, rank)
        assert (self.comm.size, self.comm.rank) == (ndev, rank) and self.comm.allgather(commId) == [commId] * ndev
        return self

    def memory(self, address, count, datatype, stream):
        assert datatype == self.NCCL_UINT8 and stream == self.driver.stream
        return self.mpi.buffer.fromaddress(address, count)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self.calls["allGather"] += 1
        own, whole = self.memory(sendbuf, count, datatype, stream), count * self.comm.size
        self.driver.enqueue(stream, lambda: self.comm.Allgather(own, self.memory(recvbuf, whole, datatype, stream)))

    def groupStart(self):
        self.grouped = []

    def send(self, sendbuf, count, datatype, peer, stream):
        self.grouped.append(functools.partial(self.comm.Isend, self.memory(sendbuf, count, datatype, stream), peer))

    def recv(self, recvbuf, count, datatype, peer, stream):
        self.grouped.append(functools.partial(self.comm.Irecv, self.memory(recvbuf, count, datatype, stream), peer))

    def groupEnd(self):
        starts, self.grouped = self.grouped, None
        self.calls["group"] += 1
        self.driver.enqueue(self.driver.stream, lambda: self.mpi.Request.Waitall([start() for start in starts]))


def collectives(x):
    looped = lax.fori_loop(0, 3, lambda _, y: lax.psum(y, "i") + x, x)
    return looped, lax.all_to_all(x, "i", 1, 0, tiled=True).reshape(1, 6), lax.ppermute(x, "i", [(0, 1)])


def run_in_each_process():
    gx.distributed.initialize()
    backend = shim_backend()
    nccl = backend.driver.libraries["nccl"] = NcclDouble(backend.driver)
    with as_default(backend):
        assert [(d.platform, d.id, d.process_index) for d in gx.devices()] == [("cuda", 0, 0), ("cuda", 1, 1)]
        mesh = Mesh(gx.devices()[::-1], ("i",))  # So that NCCL's ranks are not those of the processes.
        x = np.arange(12, dtype=np.float32).reshape(2, 6)
        mapped = gx.shard_map(collectives, mesh=mesh, in_specs=gx.P("i"), out_specs=gx.P("i"), check_vma=False)
        looped, exchanged, permuted = process_allgather(gx.jit(mapped)(x), tiled=True)
    np.testing.assert_array_equal(looped, 7 * x.sum(0) + x)
    np.testing.assert_array_equal(exchanged, x.reshape(2, 2, 3).transpose(1, 0, 2).reshape(2, 6))
    np.testing.assert_array_equal(permuted, [0 * x[0], x[0]])
    assert nccl.calls == {"communicator": 1, "allGather": 3 + 3, "group": 2}
    print("agreed", flush=True)


def test_collectives_between_gpus(mpiexec):
    launcher = mpiexec(2, __file__)
    output, _ = launcher.communicate(timeout=300)
    assert launcher.returncode == 0 and output.count("agreed") == 2, output


def test_a_missing_nccl_names_its_package():
    with pytest.raises(RuntimeError, match="pip install nvidia-nccl"):
        Nccl(shim_backend().driver)


if __name__ == "__main__":
    run_in_each_process()
