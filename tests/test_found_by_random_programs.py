"""Faults that random programs have found. A seed's program changes with the generator, so each is kept as a test."""

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import lax


def test_a_loop_with_no_operands():
    def rows():
        return lax.scan(lambda _, __: (None, lax.broadcasted_iota(gnp.int32, (4, 15), 1)), None, length=3)[1]

    np.testing.assert_array_equal(gx.jit(rows)(), np.broadcast_to(np.arange(15), (3, 4, 15)))
