"""A stand-in for the attention of nvidia-cudnn-frontend, with the parameters and the rules of version 1.35.

Like cuDNN, its gradient trusts the output and the statistics that it is given, and reads memory by the given strides.
"""

import collections
import functools
from types import SimpleNamespace

import ml_dtypes
import numpy as np
from vendor_doubles import WORKSPACE, array, wide


class NotSupportedError(Exception):
    pass


class Tensor:
    def __init__(self, **fields):
        vars(self).update(fields)

    def _set(self, field, value):
        setattr(self, field, value)
        return self

    set_output = functools.partialmethod(_set, "is_real")
    set_dim = functools.partialmethod(_set, "dim")
    set_stride = functools.partialmethod(_set, "stride")
    set_data_type = functools.partialmethod(_set, "data_type")


def heads(q, k):
    """The batch position, the query's head and the key's head of each instance."""
    return [(b, n, n // (q.shape[1] // k.shape[1])) for b, n in np.ndindex(q.shape[:2])]


def scores(q, k, scale, is_causal):
    """The causal diagonal starts at the top left."""
    result = wide(q) @ wide(k).T * scale
    row, column = np.indices(result.shape)
    return np.where(is_causal & (column > row), -np.inf, result)


def forward(options, q, k, v, o, stats):
    for b, n, shared in heads(q, k):
        s = scores(q[b, n], k[b, shared], *options)
        stats[b, n] = total = np.logaddexp.reduce(s, 1, keepdims=True)
        o[b, n] = np.exp(s - total) @ wide(v[b, shared])


def backward(options, q, k, v, o, do, stats, dq, dk, dv):
    dk_sum, dv_sum = np.zeros(dk.shape), np.zeros(dv.shape)
    for b, n, shared in heads(q, k):
        p, given = np.exp(scores(q[b, n], k[b, shared], *options) - stats[b, n]), wide(do[b, n])
        ds = options[0] * p * (given @ wide(v[b, shared]).T - (given * wide(o[b, n])).sum(1, keepdims=True))
        dq[b, n] = ds @ wide(k[b, shared])
        dk_sum[b, shared] += ds.T @ wide(q[b, n])
        dv_sum[b, shared] += p.T @ given
    dk[...], dv[...] = dk_sum, dv_sum


class Graph:
    def __init__(self, frontend, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        assert intermediate_data_type is compute_data_type is np.float32 and io_data_type is not np.float32
        self.frontend, self.dtype, self.is_built = frontend, io_data_type, False

    def tensor(self, dim, stride, data_type, name):
        return Tensor(dim=dim, stride=stride, data_type=data_type, is_real=True)

    def sdpa(self, q, k, v, *, attn_scale, use_causal_mask, generate_stats):
        assert generate_stats
        o, stats = Tensor(), Tensor()
        self._node(forward, attn_scale, use_causal_mask, q=q, k=k, v=v, o=o, stats=stats)
        return [o, stats]

    def sdpa_backward(self, q, k, v, o, dO, stats, *, attn_scale, use_causal_mask):
        grads = {name: Tensor() for name in ("dq", "dk", "dv")}
        self._node(backward, attn_scale, use_causal_mask, q=q, k=k, v=v, o=o, do=dO, stats=stats, **grads)
        return list(grads.values())

    def _node(self, function, scale, is_causal, **tensors):
        assert (type(scale), type(is_causal)) == (float, bool)
        self.function, self.options, self.tensors = function, (scale, is_causal), tensors

    def build(self, heuristics):
        assert heuristics == ["A"]
        (b, n, t, h), (_, k, s, width) = self.tensors["q"].dim, self.tensors["v"].dim
        dims = {"q": [b, n, t, h], "k": [b, k, s, h], "v": [b, k, s, width], "o": [b, n, t, width]}
        for name, x in self.tensors.items():
            assert x.is_real and x.stride[3] == 1
            if name == "stats":
                assert (x.dim, x.stride, x.data_type) == ([b, n, t, 1], [n * t, t, 1, 1], np.float32)
            else:
                assert (x.dim, x.data_type) == (dims[name[-1]], self.dtype)
        if self.frontend.architecture < 80:
            raise NotSupportedError("SM80 or newer is needed")
        if n % k or h % 8 or width % 8 or max(h, width) > 256:
            raise NotSupportedError("the head size must be a multiple of 8, up to 256")
        if self.function is backward and (t == s == 1 or (max(h, width) > 128 and self.frontend.architecture != 90)):
            raise NotSupportedError("there is no gradient for this size")
        self.frontend.calls["build"] += 1
        self.is_built = True

    def get_workspace_size(self):
        assert self.is_built
        return WORKSPACE

    def execute(self, tensor_dict, workspace, handle):
        addresses = [tensor_dict[x] for x in self.tensors.values()]
        assert self.is_built and all(type(at) is int and at % 16 == 0 for at in (*addresses, workspace))
        arrays = [array(at, x.data_type, x.dim, x.stride) for at, x in zip(addresses, self.tensors.values())]
        self.frontend.calls[self.function.__name__] += 1

        def work():
            array(workspace, np.uint8, (WORKSPACE,)).fill(0xFF)
            self.function(self.options, *arrays)

        self.frontend.driver.enqueue(handle.stream, work)


class Frontend:
    """Stands for the module `cudnn`, on a card of the given architecture."""

    data_type = SimpleNamespace(HALF=np.float16, BFLOAT16=ml_dtypes.bfloat16, FLOAT=np.float32)
    heur_mode = SimpleNamespace(A="A")
    cudnnGraphNotSupportedError = NotSupportedError

    def __init__(self, driver, architecture=80):
        self.driver, self.architecture, self.calls = driver, architecture, collections.Counter()
        self.pygraph = functools.partial(Graph, self)

    def create_handle(self):
        return SimpleNamespace(stream=0)

    def set_stream(self, handle, stream):
        handle.stream = stream
