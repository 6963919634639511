"""Modules, enumerations, and the functions that edit, compare, print and save pytrees."""

import abc
import copy
import dataclasses
import inspect
import io
import pickle
import subprocess
import sys
from typing import ClassVar, Generic, TypeVar

import numpy as np
import pytest

import gradix as gx
from gradix import numpy as gnp
from gradix import struct


class Affine(struct.Module):
    weight: gx.Array
    bias: object = None
    name: str = struct.field(static=True, default="affine")

    def apply(self, x):
        return self.weight * x + (0 if self.bias is None else self.bias)


class Outcome(struct.Enumeration):
    fine = ""
    diverged = "It diverged."


class Fault(struct.Enumeration):
    singular = "The matrix is singular."


class Either(Fault, Outcome):
    late = "It took too long."


def test_importing_gradix_does_not_import_struct():
    code = "import sys, gradix; assert 'gradix.struct' not in sys.modules; gradix.struct.Module"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fields_are_children_unless_static():
    pairs, treedef = gx.tree.flatten_with_path(Affine(1, [2, 3], "a"))
    paths = [(gx.tree_util.keystr(path), leaf) for path, leaf in pairs]
    assert paths == [(".weight", 1), (".bias[0]", 2), (".bias[1]", 3)]
    assert vars(treedef.unflatten([4, 5, 6])) == {"weight": 4, "bias": [5, 6], "name": "a"}
    assert treedef != gx.tree.structure(Affine(1, [2, 3], "b"))


def test_initialisation_runs_post_init_then_converters_then_every_check():
    log = []

    class Base(struct.Module):
        x: int = struct.field(converter=lambda x: x + 1)
        doubled: int = struct.field(init=False)

        def __post_init__(self):
            self.doubled = 2 * self.x

        def __check_init__(self):
            log.append(("base", self.x))

    class Derived(Base):
        def __check_init__(self):
            log.append("derived")
            with pytest.raises(dataclasses.FrozenInstanceError):
                self.x = 0

    module = Derived(1)
    assert gx.tree.leaves(gx.tree.map(lambda x: x, module)) == [2, 2]
    assert log == ["derived", ("base", 2)]


def test_a_written_init_is_inherited_and_must_set_exactly_the_fields():
    class Base(struct.Module):
        x: int

        def __init__(self, **values):
            for name, value in values.items():
                setattr(self, name, value)

    class Derived(Base):
        activation: object = lambda x: -x

    assert Derived(x=1).activation(2) == -2
    with pytest.raises(TypeError, match=r"not initialised.*\['x'\]"):
        Derived()
    with pytest.raises(AttributeError, match="Cannot set attribute y"):
        Derived(x=1, y=2)


def test_a_module_can_be_flattened_while_it_is_initialised():
    class Early(struct.Module):
        first: gx.Array
        second: gx.Array

        def __init__(self):
            self.first = gnp.ones(())
            self.second = struct.filter_jit(self.successor)()

        def successor(self):
            return self.first + 1

    assert Early().second == 2


def test_modules_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError, match="tree_at"):
        Affine(1).weight = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Affine(1).weight


def test_a_static_array_is_warned_of():
    with pytest.warns(UserWarning, match="Affine.name"):
        Affine(1, name=(np.ones(2),))


def test_bound_methods_are_pytrees():
    method = Affine(2.0, 1.0).apply
    assert gx.tree.map(lambda x: 10 * x, method)(1.0) == 30.0
    assert (method.__name__, list(inspect.signature(method).parameters)) == ("apply", ["x"])

    class Cyclic(struct.Module):
        f: object

        def __init__(self):
            self.f = self.g

        def g(self): ...

    with pytest.raises(ValueError, match="would contain itself"):
        Cyclic()


@pytest.mark.parametrize("annotation", [struct.AbstractVar[int], "struct.AbstractVar[int]"])
def test_abstract_attributes_must_be_provided(annotation):
    class Abstract(struct.Module):
        size: annotation
        order: struct.AbstractClassVar[int]

    class WithField(Abstract):
        size: int
        order: ClassVar[int] = 2

    class WithProperty(Abstract):
        order = 1
        size = property(lambda self: 3)

    class Incomplete(Abstract):
        size: int

    assert (gx.tree.leaves(WithField(5)), WithProperty().size) == ([5], 3)
    with pytest.raises(TypeError, match=r"must provide \['order'\]"):
        Incomplete(1)


def test_abstract_methods_generics_and_super():
    T = TypeVar("T")

    class Abstract(struct.Module, Generic[T]):
        @abc.abstractmethod
        def value(self):
            return 1

    class Concrete(Abstract[T]):
        x: T

        def value(self):
            return self.x + super().value()

    assert Concrete[int](2).value() == 3
    with pytest.raises(TypeError, match="abstract method"):
        Abstract()


def test_equality_hashing_and_copies():
    module = Affine(gnp.arange(2.0), name="a")
    for other in copy.copy(module), copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert other == module
    assert dataclasses.replace(module, name="b") != module
    assert len({Affine(1), Affine(1), Affine(2)}) == 2


def test_text_shows_types_and_breaks_long_lines():
    inner = Affine(gnp.ones((2, 3)), np.ones(3, np.int8))
    assert repr(inner) == "Affine(weight=f32[2,3], bias=i8[3](numpy))"
    assert struct.tree_pformat({"a": [inner, (len,)]}, width=48).split("\n") == [
        "{",
        "  'a': [",
        "    Affine(weight=f32[2,3], bias=i8[3](numpy)),",
        "    (<built-in function len>,)",
        "  ]",
        "}",
    ]


def test_partition_and_combine_follow_a_prefix():
    x = np.ones(2)
    chosen, others = struct.partition(([x, "s"], {"a": 1}, 2), (struct.is_array, True, False))
    assert (chosen, others) == (([x, None], {"a": 1}, None), ([None, "s"], {"a": None}, 2))
    assert struct.combine(chosen, others) == ([x, "s"], {"a": 1}, 2)
    assert struct.filter([1, 2.0], struct.is_inexact_array_like, inverse=True, replace=0) == [1, 0]
    assert struct.apply_updates([1, ["s"]], [2, None]) == [3, ["s"]]
    with pytest.raises(ValueError, match="a bool or a predicate"):
        struct.filter([1], [0])


def test_tree_at_tells_equal_nodes_apart():
    assert struct.tree_at(lambda t: t[1], [0, 0, 0], 5) == [0, 5, 0]
    assert struct.tree_at(lambda t: (t[1], t[2]), [(), (), None, None], (5, 6)) == [(), 5, 6, None]
    assert struct.tree_at(lambda t: t[0], [[1, ()], 2], replace_fn=lambda x: [*x, 3]) == [[1, (), 3], 2]
    biases = lambda layers: [layer.bias for layer in layers if layer.bias is not None]
    assert struct.tree_at(biases, [Affine(1), Affine(2, 3)], [4]) == [Affine(1), Affine(2, 4)]


@pytest.mark.parametrize("where", [lambda m: m.name, lambda m: (m.bias, m.bias[0]), lambda m: (m.weight,)])
def test_tree_at_refuses_what_it_cannot_replace(where):
    with pytest.raises(ValueError, match="tree_at"):
        struct.tree_at(where, Affine(1, [2]), (3, 4))


def test_tree_equal():
    x = np.ones(2, np.float32)
    assert struct.tree_equal([x, "s"], [gnp.asarray(x), "s"])
    assert not struct.tree_equal(x, gnp.asarray(x), typematch=True)
    assert not any(struct.tree_equal(x, y) for y in (x[:1], x.astype(int), x + 1e-3, [x], 1.0))
    assert struct.tree_equal(x, x + 1e-3, atol=1e-2)
    assert struct.tree_flatten_one_level(Affine([1], None))[0] == [[1], None]


def test_items_are_computed_under_jit_and_vmap():
    classify = lambda x: Either.promote(Outcome.where(x > 0, Outcome.fine, Outcome.diverged))
    items = gx.jit(gx.vmap(classify))(gnp.array([1.0, -1.0]))
    assert Either[items] == ["", "It diverged."]
    np.testing.assert_array_equal(items == Either.diverged, [False, True])
    with pytest.raises(struct.EquinoxRuntimeError, match="It diverged"):
        gx.jit(gx.vmap(lambda item: item.error_if(0.0, item != Either.fine)))(items)


def test_enumerations_keep_their_items_apart():
    assert [Either[item] for item in Either] == ["The matrix is singular.", "", "It diverged.", "It took too long."]
    assert isinstance(Either.fine, Either) and not isinstance(Either.fine, Outcome)
    assert pickle.loads(pickle.dumps(Either.late)) == Either.late
    with pytest.raises(ValueError, match="promote"):
        assert Either.fine == Outcome.fine
    with pytest.raises(ValueError, match="parent"):
        Outcome.promote(Either.fine)


def test_leaves_survive_a_file(tmp_path):
    def tree(n):
        return [Affine(gnp.full(2, n, gnp.bfloat16), np.eye(2, 3).T * n), n, n > 1, len, gx.random.key(n)]

    struct.tree_serialise_leaves(tmp_path / "model", tree(2))
    for like in tree(1), struct.filter_eval_shape(lambda: tree(1)[0].weight):
        like = like if isinstance(like, list) else struct.tree_at(lambda t: t[0].weight, tree(1), like)
        assert struct.tree_equal(struct.tree_deserialise_leaves(tmp_path / "model.eqx", like), tree(2), typematch=True)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        (Affine(np.ones(3), 1), r"tree.weight.*shape from \(3,\) in `like` to \(2,\)"),
        (Affine(np.ones(2, int), 1), "tree.weight.*dtype"),
        (Affine(np.ones(2), [1, 2]), r"tree.bias\[1\].*ends before"),
        (Affine(np.ones(2)), "more leaves"),
    ],
)
def test_a_mismatched_file_is_named_with_the_leaf(tmp_path, like, message):
    struct.tree_serialise_leaves(tmp_path / "model", Affine(np.ones(2), 1))
    with pytest.raises(RuntimeError, match=f"model.eqx.*{message}"):
        struct.tree_deserialise_leaves(tmp_path / "model", like)


def test_truncated_files_and_pickles_are_refused():
    whole, pickled = io.BytesIO(), io.BytesIO()
    struct.tree_serialise_leaves(whole, np.ones(4))
    np.save(pickled, np.array([{}]), allow_pickle=True)
    for content in [whole.getvalue()[:size] for size in range(0, whole.tell(), 7)] + [pickled.getvalue()]:
        with pytest.raises(RuntimeError, match="Cannot load"):
            struct.tree_deserialise_leaves(io.BytesIO(content), np.ones(4))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    struct.tree_serialise_leaves(tmp_path / "model", [1, 2])
    with pytest.raises(RuntimeError, match=r"tree\[1\]"):
        struct.tree_serialise_leaves(tmp_path / "model", [3, 4], [struct.default_serialise_filter_spec, divmod])
    assert struct.tree_deserialise_leaves(tmp_path / "model", [0, 0]) == [1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["model.eqx"]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Before that, annotations are evaluated at once.")
def test_an_annotation_may_name_the_class_itself():
    class Chain(struct.Module):
        size: struct.AbstractVar[int]
        rest: Chain | None  # noqa: F821

    assert [field.name for field in dataclasses.fields(Chain)] == ["rest"]


def test_the_nearest_init_decides_whether_one_is_generated():
    class Doubling:
        def __init__(self, x):
            self.x = 2 * x

    class Plain(struct.Module):
        x: int

    class Written(Doubling, Plain):
        pass

    class Inherited(Written, init=False):
        pass

    class Empty(struct.Module):
        pass

    class Generated(Empty, Written):
        pass

    assert [cls(3).x for cls in (Plain, Written, Inherited, Generated)] == [3, 6, 6, 3]
