import io

import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import struct


@pytest.mark.parametrize("jit", [gx.jit, struct.filter_jit])
def test_traces_are_counted_and_the_changed_argument_is_named(jit):
    scale = jit(struct.debug.assert_max_traces(max_traces=1)(lambda x, by: x * by))
    assert scale(gnp.ones(2), by=gnp.ones(2)).tolist() == [1, 1]
    assert scale(gnp.ones(2), by=gnp.zeros(2)).tolist() == [0, 0]
    assert struct.debug.get_num_traces(scale) == 1
    with pytest.raises(RuntimeError, match=r"trace 2.\n  kwargs\['by'\] was float32\[2\], and is now int32\[2\]"):
        scale(gnp.ones(2), by=gnp.arange(2))


def test_only_a_wrapped_function_has_a_count():
    with pytest.raises(ValueError, match="assert_max_traces"):
        struct.debug.get_num_traces(gx.jit(gnp.sin))


@pytest.mark.parametrize("transform", [lambda f: f, gx.jit])
def test_a_nan_in_the_backward_pass_is_shown_and_stops_it(transform, capsys):
    def root(x, terminate=True):
        return gnp.sqrt(struct.debug.backward_nan((x, "text"), "{x}", terminate)[0])

    assert transform(gx.grad(root))(gnp.array(4.0)) == 0.25
    assert "0.25" in capsys.readouterr().out
    assert gnp.isnan(transform(gx.grad(lambda x: root(x, False)))(gnp.array(-1.0)))
    with pytest.raises(struct.EquinoxRuntimeError, match="{x}: a cotangent is NaN"):
        transform(gx.grad(root))(gnp.array(-1.0))


@pytest.mark.parametrize(("value", "stops"), [(1.0, False), (-1.0, True)])
def test_a_conditional_breakpoint_sees_the_callers_variables(value, stops):
    stdin, stdout = io.StringIO("p x * 7\nc\n"), io.StringIO()

    @gx.jit
    def checked(x):
        return struct.debug.breakpoint_if(x < 0, token=x, stdin=stdin, stdout=stdout)

    assert checked(value) == value
    assert ("-7" in stdout.getvalue()) == stops
