"""Breakpoints and callbacks see each example's values, under every transformation."""

import io
import logging
import traceback

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax


def with_rules(f):
    forward, reverse = gx.custom_jvp(lambda x: x), gx.custom_vjp(lambda x: x)
    forward.defjvp(lambda primals, tangents: (f(primals[0]), tangents[0]))
    reverse.defvjp(lambda x: (x, x), lambda x, ct: (f(x) * ct,))
    return forward, reverse


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": gx.jit,
    "grad": gx.grad,
    "hessian": lambda f: gx.jit(gx.hessian(f)),
    "remat": lambda f: gx.grad(gx.checkpoint(f)),
    "scan": lambda f: gx.grad(lambda x: lax.scan(lambda c, _: (f(c), None), x, length=1)[0]),
    "while": lambda f: gx.grad(lambda x: lax.while_loop(lambda y: y < 4, f, x)),
    "branch": lambda f: lambda x: gx.jit(gx.vmap(lambda y: lax.cond(y > 0, f, gnp.sin, y)))(gnp.stack([-x, x])),
    "custom function": lambda f: gx.grad(gx.jit(lambda x: x * _constant_slope(f)(x))),
    "jvp rule": lambda f: gx.jit(gx.grad(gx.jit(with_rules(f)[0]))),
    "backward rule": lambda f: gx.jit(gx.grad(gx.jit(with_rules(f)[1]))),
    "checkify": lambda f: gx.jit(gx.experimental.checkify.checkify(f)),
    "jvp": lambda f: lambda x: gx.jvp(f, (x,), (x,)),
    "linearize": lambda f: lambda x: gx.linearize(f, x)[1](x),
    "vmap": lambda f: lambda x: gx.vmap(f)(x[None]),
    "pmap": lambda f: lambda x: gx.pmap(f)(x[None]),
    "shard_map": lambda f: gx.jit(gx.shard_map(f, mesh=gx.make_mesh((1,), ("i",)), in_specs=gx.P(), out_specs=gx.P())),
}


def _constant_slope(f):
    custom = gx.custom_jvp(f)
    custom.defjvp(lambda primals, tangents: (custom(*primals), tangents[0]))
    return custom


def session(commands, run, **options):
    shown = io.StringIO()
    streams = {"stdin": io.StringIO(commands), "stdout": shown}
    run(lambda: gx.debug.breakpoint(**streams, **options))
    return shown.getvalue()


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_breakpoint_stops_once_with_any_value_in_scope(name):
    def run(stop):
        def f(x):
            state = {"key": gx.random.fold_in(gx.random.key(1), x.astype(int)), "twice": 2 * x, "none": x[None][:0]}
            awkward = [{1: x, "a": 2}, 2**80, np.array(["text"])]
            awkward.append(awkward)
            stop()
            return state["twice"]

        TRANSFORMS[name](f)(gnp.float32(3))

    shown = session("up\np float(state['twice']), gx.random.key_data(state['key']).tolist()\nc\n", run)
    key = gx.random.key_data(gx.random.fold_in(gx.random.key(1), 3)).tolist()
    assert shown.count("Entering") == 1 and f"(6.0, {key})" in shown


@pytest.mark.parametrize("name", TRANSFORMS)
def test_prints_and_callbacks_run_once_and_in_order(name, capsys):
    def f(x):
        gx.debug.print("first {}", x)
        key = gx.random.fold_in(gx.random.key(1), x.astype(int))
        gx.debug.callback(lambda tree: print("then", gx.random.key_data(tree["key"])), {"key": key})
        return 2 * x

    TRANSFORMS[name](f)(gnp.float32(3))
    assert capsys.readouterr().out == f"first 3.0\nthen {gx.random.key_data(gx.random.fold_in(gx.random.key(1), 3))}\n"


def test_the_commands():
    def run(stop):
        def inner(y):
            stop()
            return y

        gx.jit(lambda x: inner(x + 1))(1)

    commands = "u\nl\ny + 10\nlocals\nup\npp [int(x) for _ in 'ab']\np nothing\nbt\nd 9\nd\nup x\n"
    shown = session(commands, run, num_frames=3)
    expected = ["->              stop()", "Array(12", "y = Array(2", "[1, 1]", "NameError", "in inner", "bottommost"]
    assert [text for text in [*expected, "must be an integer"] if text not in shown] == []
    assert shown.count('File "') == 3 and "dispatch.py" not in shown
    assert "dispatch.py" in session("bt\n", run, filter_frames=False)
    with pytest.raises(SystemExit):
        session("q\n", run)
    with pytest.raises(ValueError, match="backend"):
        gx.debug.breakpoint(backend="web")


def test_each_example_prints_in_its_own_order(capsys):
    def count_down(name, n):
        gx.debug.print("{} starts", name)
        lax.while_loop(lambda k: k > 0, lambda k: gx.debug.print("{} at {}", name, k) or k - 1, n)
        lax.cond(n > 1, lambda: gx.debug.print("{} was long", name), lambda: None)

    gx.jit(gx.vmap(count_down))(gnp.arange(3), gnp.array([2, 0, 1]))
    lines = capsys.readouterr().out.splitlines()
    expected = [["starts", "at 2", "at 1", "was long"], ["starts"], ["starts", "at 1"]]
    assert [[line[2:] for line in lines if line[0] == name] for name in "012"] == expected


def test_every_format_of_pythons_is_taken(capsys):
    gx.jit(
        lambda x: gx.debug.print("{[1]:.{digits}f} {.shape} {label!r:>{width}}", x, x, digits=2, label="a", width=4)
    )(gnp.arange(2.0))
    assert capsys.readouterr().out == "1.00 (2,)  'a'\n"


@pytest.mark.parametrize("fmt", ["{} {}", "{} {y}", "nothing", "{} {"])
def test_a_mistake_in_a_format_names_the_users_line(fmt):
    with pytest.raises(ValueError, match=r"^test_breakpoints.py:\d+.*debug.log"):
        gx.debug.log(fmt, 1)


def test_logging(caplog):
    with caplog.at_level(logging.INFO, "gradix"):
        gx.jit(lambda x: gx.debug.log("x is {}", x))(4)
    assert caplog.messages == ["x is 4"]


def test_an_exception_in_a_callback_keeps_its_traceback():
    def refuse(x):
        raise KeyError(int(x))

    f = gx.jit(lambda: lax.fori_loop(3, 9, lambda i, _: gx.debug.callback(refuse, i), None))
    with gx.config.override("traceback_filtering", "auto"), pytest.raises(KeyError, match="3") as caught:
        f()
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["refuse"]


def test_a_reference_shows_its_present_contents(capsys):
    @gx.jit
    def bump(counter):
        counter[...] += 1
        gx.debug.print("printed {}", counter)
        gx.debug.breakpoint(stdin=io.StringIO("p int(counter)\n"))
        counter[...] += 1

    counter = gx.new_ref(gnp.int32(40))
    gx.jit(lambda: bump(counter))()
    assert capsys.readouterr().out.startswith("printed 41\nEntering jdb:\n(jdb) 41\n") and counter[...] == 42
