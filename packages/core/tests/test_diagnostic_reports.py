"""What gradix says about programs, errors, caches, memory and itself."""

import traceback

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.__main__ import main
from gradix.backend import plugins

TRANSFORMS = {
    "jit": gx.jit,
    "vmap": gx.vmap,
    "pmap": gx.pmap,
    "grad": gx.grad,
    "jvp": lambda f: lambda x: gx.jvp(f, (x,), (x,)),
    "checkpoint": gx.checkpoint,
    "map": lambda f: lambda x: lax.map(f, x),
    "cond": lambda f: lambda x: lax.cond(x[0] > 0, f, f, x),
    "while_loop": lambda f: lambda x: lax.while_loop(lambda x: x[0] < 0, f, x),
    "switch": lambda f: lambda x: lax.switch(x[0].astype(int), [f, f], x),
    "vjp": lambda f: lambda x: gx.vjp(f, x),
    "linearize": lambda f: lambda x: gx.linearize(f, x),
    "linear_transpose": lambda f: lambda x: gx.linear_transpose(f, x)(x),
    "jacfwd": gx.jacfwd,
    "jacrev": gx.jacrev,
    "hessian": gx.hessian,
    "eval_shape": lambda f: lambda x: gx.eval_shape(f, x),
    "make_jaxpr": gx.make_jaxpr,
    "shard_map": lambda f: gx.shard_map(f, mesh=gx.make_mesh((2,), ("i",)), in_specs=gx.P(), out_specs=gx.P()),
    "custom_jvp": lambda f: gx.jit(with_rules(gx.custom_jvp(f), "defjvp", print)),
    "custom_vjp": lambda f: gx.jit(with_rules(gx.custom_vjp(f), "defvjp", print, print)),
}


def with_rules(custom, method, *rules):
    getattr(custom, method)(*rules)
    return custom


@pytest.mark.parametrize("name", TRANSFORMS)
def test_errors_name_the_traced_function_and_hide_our_frames(name, eight_devices):
    stash = []

    def concrete(samples):
        stash.append(samples)
        return np.asarray(samples)

    def frames(filtering):
        with gx.config.override("traceback_filtering", filtering), pytest.raises(TypeError) as caught:
            TRANSFORMS[name](concrete)(gnp.ones(2))
        assert "`concrete` (test_diagnostic_reports.py:" in str(caught.value)
        return traceback.extract_tb(caught.tb)

    shown = frames("auto")
    assert {frame.filename for frame in shown} == {__file__} and shown[-1].name == "concrete"
    assert len(frames("off")) > len(shown)
    with pytest.raises(gx.errors.UnexpectedTracerError, match=r"`concrete` \(test_diagnostic_reports.py:\d+\)"):
        stash[0] + 1


def test_an_eager_error_hides_our_frames():
    composite = lambda x: gnp.roll(x, (1, 2), (0, 0, 0)), lambda x: lax.dynamic_slice(x, (0,), (9,))
    for mistake in (lambda x: x + x[:2], lambda x: gnp.arctan2(x, x[:2]), lambda x: x @ x[:2], *composite):
        with gx.config.override("traceback_filtering", "auto"), pytest.raises(TypeError) as caught:
            mistake(gnp.ones(3))
        assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_transformed_programs_keep_their_functions_names():
    @gx.jit
    def layer(x):
        return lax.scan(cell, x, length=2)[0]

    def cell(state, _):
        return gnp.sin(state), None

    def loss(params, *, scale):
        return {"loss": gx.vmap(gx.grad(layer))(params["w"]) * scale}

    text = gx.jit(loss).lower({"w": gnp.ones(2)}, scale=2.0).as_text(debug_info=True)
    expected = ["params['w']", ": scale", "result['loss']", "`layer` (", "`cell` (", "then vmap", "backward pass of"]
    assert [part for part in expected if part not in text] == []


def test_cache_misses_say_what_changed(caplog):
    f = gx.jit(lambda params, mode="a": gnp.sinc(params["w"][0]), static_argnames="mode")
    x = gnp.ones(3)
    calls = {
        "first time": lambda: f({"w": [x]}, "a"),
        "`params['w'][0]` is now float32[2], and was float32[3]": lambda: f({"w": [x[:2]]}, "a"),
        "the static `mode` is now 'b', and was 'a'": lambda: f({"w": [x]}, "b"),
        "`params['w']` now has the structure PyTreeDef((*,)), and had PyTreeDef([*])": lambda: f({"w": (x,)}, "b"),
        "passed by keyword": lambda: f({"w": [x]}, mode="a"),
        "`mode` is no longer passed": lambda: f({"w": [x]}),
        "the option enable_x64 is now True": gx.enable_x64()(lambda: f({"w": [x]})),
    }
    with gx.explain_cache_misses():
        for expected, call in calls.items():
            caplog.clear()
            call(), call()
            (message,) = caplog.messages
            assert expected in message and "test_diagnostic_reports.py" in message
        for _ in range(2):
            gx.jit(lambda: 1)()
    assert "a new function object" in caplog.messages[-1]


def test_memory_is_reported():
    x = np.ones((256, 256), np.float32)
    fused = gx.jit(lambda x, y: gnp.sin(x) * y, donate_argnums=0).lower(x, x[0]).compile()
    stats = fused.memory_analysis()
    assert (stats.argument_size_in_bytes, stats.output_size_in_bytes) == (x.nbytes + 1024, x.nbytes)
    assert (
        stats.alias_size_in_bytes == x.nbytes
        and stats.temp_size_in_bytes < 1024 < 4 * stats.generated_code_size_in_bytes
    )
    assert fused.explain().splitlines()[-1].startswith("memory: 257 KiB arguments, 256 KiB results")
    assert gx.jit(lambda x: (x @ x) @ x).lower(x).compile().memory_analysis().temp_size_in_bytes >= x.nbytes


def test_the_doctor_tries_the_back_ends(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert f"numpy: {np.__version__}" in report and "trial on cpu: compiled and ran" in report
    assert "back end cpu: cpu:0" in report


def test_the_doctor_says_why_a_plugin_failed(monkeypatch, capsys):
    def load():
        raise ImportError("libfoo.so is missing")

    monkeypatch.setattr(plugins, "_installed", lambda: plugins.Registry({"foo": load}))
    assert main(["doctor"]) == 1
    assert "back end foo: unavailable: its plugin failed to load: ImportError: libfoo.so" in capsys.readouterr().out
    assert gx.__version__ in gx.print_environment_info(return_string=True)
