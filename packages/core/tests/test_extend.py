from dataclasses import dataclass

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._jit.fingerprint import fingerprint
from gradix.extend import Primitive, reference_evaluation

X = np.array([0.5, 1.25, 2.75], np.float32)


@dataclass
class Scale(Primitive):
    factor: float

    def implement(self, x):
        return x * self.factor


class Quantise(Primitive):
    """Its rule is not the derivative of its implementation, so a test sees which of them was used."""

    def implement(self, x):
        return gnp.floor(x)

    def jvp(self, primals, tangents):
        return self(*primals), primals[0] ** 2 * tangents[0]


class Lookup(Primitive):
    """Linear in the table. gradix can neither differentiate nor transpose its implementation."""

    def implement(self, table, index):
        picked = gx.pure_callback(np.take, gx.ShapeDtypeStruct(index.shape, table.dtype), table, index)
        return {"picked": picked, "index": index}

    def jvp(self, primals, tangents):
        assert tangents[1] is None
        return self(*primals), self(tangents[0], primals[1])

    def transpose(self, cotangent, table, index):
        return gnp.zeros(table.shape, table.dtype).at[index].add(cotangent["picked"]), None


def test_rules_that_are_left_out_follow_from_the_implementation():
    np.testing.assert_array_equal(gx.jit(gx.vmap(gx.grad(lambda x: Scale(3.0)(x) * x)))(X), 6 * X)
    assert gx.linear_transpose(Scale(3.0), 1.0)(2.0) == (6,)
    assert "Scale[" in str(gx.make_jaxpr(Scale(3.0))(X))


SURROUNDINGS = {
    "nothing": lambda f: f,
    "jit": gx.jit,
    "vmap": gx.vmap,
    "checkpoint": gx.checkpoint,
    "scan": lambda f: lambda x: lax.map(f, x),
    "cond under vmap": lambda f: gx.vmap(lambda x: lax.cond(x > 0, f, gnp.sin, x)),
}


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_the_derivative_rule_survives_other_transformations(name):
    gradient = gx.grad(lambda x: SURROUNDINGS[name](Quantise())(x).sum())
    np.testing.assert_array_equal(gx.jit(gradient)(X), X**2)
    np.testing.assert_array_equal(gx.jit(gx.grad(lambda x: gradient(x).sum()))(X), 2 * X)


def test_transposition_with_an_integer_operand_and_several_results():
    def loss(table, index):
        return (Lookup()(table, index)["picked"] ** 2).sum()

    indices = np.array([[2, 2], [0, 1]], np.int32)
    expected = [2 * X * np.bincount(index, minlength=3) for index in indices]
    np.testing.assert_array_equal(gx.grad(loss)(X, indices[0]), expected[0])
    np.testing.assert_array_equal(gx.jit(gx.vmap(gx.grad(loss), (None, 0)))(X, indices), expected)
    np.testing.assert_array_equal(gx.grad(lambda x: gx.vmap(loss, (None, 0))(x, indices).sum())(X), sum(expected))


def test_compiled_code_is_shared_only_by_equal_implementations():
    def digest(primitive):
        found = fingerprint(gx.make_jaxpr(lambda x: primitive(x))(X).program)
        assert not found.foreign  # It may therefore go to the disk.
        return found.digest

    namesake = type("Scale", (Scale,), {"implement": lambda self, x: x + self.factor, "__module__": __name__})
    changed = Scale(2.0)
    assert digest(changed) == digest(Scale(2.0)) != digest(namesake(2.0))
    changed.factor = 5.0
    together = gx.jit(lambda x: [changed(x), Scale(2.0)(x), namesake(2.0)(x), 1 / Scale(0.0)(x), 1 / Scale(-0.0)(x)])
    assert [float(y) for y in together(3.0)] == [15, 6, 5, np.inf, -np.inf]


def test_the_reference_serves_only_reference_evaluation():
    class Disagreeing(Scale):
        def evaluate(self, x):
            return x.astype(np.float64) + 100

    assert Disagreeing(2.0)(1.0) == gx.jit(lambda: Disagreeing(2.0)(1.0))() == 2
    with reference_evaluation():
        assert gx.jit(Disagreeing(2.0))(1.0) == 101


def evaluated(primitive):
    with reference_evaluation():
        return primitive(X)


@pytest.mark.parametrize(
    ("rule", "wrong", "use", "message"),
    [
        ("infer", lambda self, x: gx.ShapeDtypeStruct((), x.dtype), lambda p: p(X), r"gave float32\[\] where"),
        ("evaluate", lambda self, x: x[1:], evaluated, r"gave float32\[2\] where"),
        ("jvp", lambda self, xs, dxs: dxs[0], gx.jacfwd, "must give a pair"),
        ("jvp", lambda self, xs, dxs: (self(*xs), None), gx.jacfwd, "gave None where"),
        ("transpose", lambda self, dy, x: dy, lambda p: gx.linear_transpose(p, X), "must give PyTreeDef"),
        ("batch", lambda self, xs, batched: xs[0].astype(int), gx.vmap, r"gave int32\[3\] where"),
    ],
)
def test_a_wrong_rule_is_named(rule, wrong, use, message):
    with pytest.raises(TypeError, match=rf"Faulty\.{rule} {message}"):
        use(type("Faulty", (Scale,), {rule: wrong})(2.0))(X)


def test_a_traced_parameter_is_refused():
    with pytest.raises(TypeError, match="Pass it as an operand"):
        gx.grad(lambda factor: Scale(factor)(1.0))(2.0)


def test_current_trace_tells_transformations_apart():
    seen = []

    def record(x):
        seen.append(gx.extend.current_trace())
        return x

    gx.jit(lambda x: record(gx.grad(record)(record(x))))(record(1.0))
    outside, before, inner, after = seen
    assert outside is None and before is after and len({id(outside), id(before), id(inner)}) == 3
