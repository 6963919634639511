"""Faults that random programs have found. A seed's program changes with the generator, so each is kept as a test."""

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import lax


def test_a_loop_with_no_operands():
    def rows():
        return lax.scan(lambda _, __: (None, lax.broadcasted_iota(gnp.int32, (4, 15), 1)), None, length=3)[1]

    np.testing.assert_array_equal(gx.jit(rows)(), np.broadcast_to(np.arange(15), (3, 4, 15)))


def test_a_product_packs_an_operand_only_after_it_has_been_copied():
    a, b = (np.random.default_rng(0).random(shape, np.float32) for shape in ((3, 2, 5, 100), (3, 2, 100, 129)))
    product = gx.jit(lambda a, b: gnp.einsum("xbmk,xbkn->bmn", a, b))
    np.testing.assert_allclose(product(a, b), np.einsum("xbmk,xbkn->bmn", a, b, dtype=float), rtol=1e-5)


def test_a_branch_for_each_example_may_close_over_a_sharded_array(eight_devices):
    table = gx.device_put(np.arange(8.0), gx.NamedSharding(gx.sharding.Mesh(eight_devices, ("i",)), gx.P("i")))
    chosen = gx.vmap(lambda flag: lax.cond(flag, lambda: table, lambda: -table))(np.array([True, False]))
    np.testing.assert_array_equal(chosen, [np.arange(8), -np.arange(8)])


def test_an_empty_window_of_a_sharded_array_has_a_gradient(eight_devices):
    x = gx.device_put(np.ones((8, 3)), gx.NamedSharding(gx.sharding.Mesh(eight_devices, ("i",)), gx.P("i")))
    loss = lambda x, row: gnp.sum(x * lax.dynamic_update_slice(x, x[0:0, 2:3], (row, 0)))
    np.testing.assert_array_equal(gx.jit(gx.grad(loss))(x, 1), np.full((8, 3), 2))
