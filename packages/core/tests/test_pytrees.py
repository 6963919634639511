import collections
import copy
import dataclasses
import functools
import operator
import pickle
import re
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradix import tree, tree_util
from gradix._base.pytree import broadcast_prefix, leaf_paths
from gradix.tree_util import DictKey, GetAttrKey, Partial, PyTreeDef, SequenceKey, keystr


class Point(NamedTuple):
    x: object
    y: object


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: object = tree.static(default="layer")


@tree_util.register_pytree_node_class
@dataclasses.dataclass
class Box:
    content: object
    label: object = None

    def tree_flatten(self):
        return iter([self.content]), self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


@tree_util.register_pytree_with_keys_class
@dataclasses.dataclass
class Keyed:
    inner: object

    def tree_flatten_with_keys(self):
        return [(GetAttrKey("inner"), self.inner)], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


@tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Mode:
    name: str


def containers(children):
    mappings = st.dictionaries(st.sampled_from("abcd"), children, max_size=3)
    return st.one_of(
        st.lists(children, max_size=3),
        st.lists(children, max_size=3).map(tuple),
        mappings,
        mappings.map(collections.OrderedDict),
        mappings.map(functools.partial(collections.defaultdict, list)),
        st.builds(Point, children, children),
        st.builds(Layer, children),
        st.builds(Keyed, children),
    )


trees = st.recursive(st.integers() | st.none(), containers, max_leaves=12)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@seeded
@given(trees)
def test_unflatten_undoes_flatten(value):
    leaves, treedef = tree.flatten(value)
    rebuilt = tree.unflatten(treedef, iter(leaves))
    assert rebuilt == value and type(rebuilt) is type(value)
    assert tree.structure(rebuilt) == treedef and hash(tree.structure(rebuilt)) == hash(treedef)
    assert PyTreeDef.from_node_data_and_children(treedef.node_data(), treedef.children()) == treedef
    assert pickle.loads(pickle.dumps(treedef)) == treedef == copy.deepcopy(treedef)


@seeded
@given(trees)
def test_a_key_path_is_the_python_that_reaches_its_leaf(value):
    pairs, treedef = tree.flatten_with_path(value)
    assert ([leaf for _, leaf in pairs], treedef) == tree.flatten(value)
    assert [eval("value" + keystr(path), {"value": value}) for path, _ in pairs] == tree.leaves(value)
    assert leaf_paths(treedef) == [path for path, _ in pairs]


@seeded
@given(trees, trees)
def test_composing_broadcasting_and_transposing_agree_with_nested_maps(outer, inner):
    nested = tree.map(lambda a: tree.map(lambda b: a - b, inner), outer)
    outer_def, inner_def = tree.structure(outer), tree.structure(inner)
    assert tree.structure(nested) == outer_def.compose(inner_def)
    assert tree.broadcast(outer, nested) == tree.map(lambda a: tree.map(lambda _: a, inner), outer)
    assert tree.transpose(outer_def, inner_def, nested) == tree.map(lambda b: tree.map(lambda a: a - b, outer), inner)


@pytest.mark.parametrize(
    ("value", "text", "leaves"),
    [
        (1, "*", [1]),
        (None, "None", []),
        ([(1,), (), (2, None)], "[(*,), (), (*, None)]", [1, 2]),
        ({"b": 1, "a": 2}, "{'a': *, 'b': *}", [2, 1]),
        (Point(1, 2), "CustomNode(namedtuple[Point], [*, *])", [1, 2]),
        (collections.OrderedDict(b=1, a=2), "CustomNode(OrderedDict[('b', 'a')], [*, *])", [1, 2]),
        (Layer(1), "CustomNode(Layer[('layer',)], [*])", [1]),
        (Mode("fast"), "CustomNode(Mode[Mode(name='fast')], [])", []),
        (Partial(max, 1, key=2), "CustomNode(Partial[<built-in function max>], [(*,), {'key': *}])", [1, 2]),
        (collections.deque([1]), "*", [collections.deque([1])]),
    ],
)
def test_repr_and_order_of_leaves(value, text, leaves):
    assert repr(tree.structure(value)) == f"PyTreeDef({text})"
    assert tree.leaves(value) == leaves


def test_structures_differ_by_type_keys_and_metadata():
    values = [(1, 2), [1, 2], Point(1, 2), {"x": 1, "y": 2}, {"x": 1, "z": 2}, Box(1, "a"), Box(1, "b"), None, ()]
    assert len({tree.structure(value) for value in values}) == len(values)


def test_is_leaf_stops_the_descent():
    value = {"a": [1, None], "b": None}
    assert tree.leaves(value, is_leaf=lambda x: x is None) == [1, None, None]
    pairs = tree.leaves_with_path(value, lambda path, _: len(path) == 1, is_leaf_takes_path=True)
    assert pairs == [((DictKey("a"),), [1, None]), ((DictKey("b"),), None)]
    assert tree_util.all_leaves([1, [2]], is_leaf=lambda x: x == [2]) and not tree_util.all_leaves([1, None])


def test_later_trees_of_a_map_may_go_deeper():
    assert tree.map(lambda a, b: (a, b), [1, 2], [None, [3]]) == [(1, None), (2, [3])]
    assert tree.map_with_path(lambda path, a, b: (keystr(path), a + b), {"k": 1}, {"k": 2}) == {"k": ("['k']", 3)}


def test_keystr():
    path = (DictKey("a"), SequenceKey(1), GetAttrKey("x"), tree_util.FlattenedIndexKey(2))
    assert keystr(path) == "['a'][1].x[<flat index 2>]"
    assert keystr(path, simple=True, separator="/") == "a/1/x/2"


def test_reductions_keep_the_order_of_leaves():
    value = {"b": ["c", "d", "e"], "a": ("a", "b")}
    assert tree.reduce(operator.add, value) == tree.reduce_associative(operator.add, value) == "abcde"
    assert tree.reduce(operator.add, value, ">") == ">abcde"
    assert tree.reduce_associative(operator.add, [], identity="") == ""
    assert tree.all(value) and not tree.all([1, {"a": 0}])
    with pytest.raises(TypeError, match="identity"):
        tree.reduce_associative(operator.add, None)


def test_parts_of_a_structure():
    treedef = tree.structure([1, (2, 3)])
    assert (treedef.num_leaves, treedef.num_nodes) == (3, 5)
    assert tree_util.treedef_tuple(tree_util.treedef_children(treedef)) == tree.structure((1, (2, 3)))
    assert treedef.walk(lambda parts, _: sum(parts) * 10, abs, [-1, 2, 3]) == 510
    assert [tree_util.treedef_is_leaf(tree.structure(x)) for x in (1, None, [], [1])] == [True, True, True, False]
    assert tree_util.flatten_one_level({"b": [1], "a": 2}) == ([2, [1]], ("a", "b"))
    assert tree_util.flatten_one_level_with_keys(Layer([1]))[0] == [(GetAttrKey("weight"), [1])]
    assert tree_util.is_tree_node(Point) and not tree_util.is_tree_node(str)
    assert tree.transpose(tree.structure([0, 0]), None, [(1, 2), (3, 4)]) == ([1, 3], [2, 4])


def test_partial_maps_its_own_arguments_and_not_those_of_a_nested_one():
    doubled = tree.map(lambda x: 2 * x, Partial(functools.partial(lambda a, b, c, func: (a, b, c, func), 1), 2, func=4))
    assert doubled(3) == (1, 4, 3, 8)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": [1, Point(2, 3), 4]}, "['a'], expected a list of length 2, but got a list of length 3"),
        ({"a": [1, Point(2, 3)]}, "['a'][1].y, expected None, but got a leaf of type int"),
        ({"a": [1, (2, None)]}, "['a'][1], expected a named tuple Point, but got a tuple of length 2"),
        ({"b": 1}, "the root, expected a dict with keys ['a'], but got a dict with keys ['b']"),
    ],
)
def test_a_mismatch_names_its_key_path(other, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        tree.map(operator.add, {"a": [1, Point(2, None)]}, other)


def test_none_is_a_leaf_of_a_prefix():
    treedef = tree.structure(({"a": 1, "b": (2, 3)}, [4, None, 5]))
    assert broadcast_prefix(None, treedef, "in_axes") == [None] * 5
    assert broadcast_prefix(({"a": 0, "b": None}, [1, 7, 2]), treedef, "in_axes") == [0, None, None, 1, 2]
    with pytest.raises(ValueError, match=r"in_axes .* \[0\]\['a'\] it has a tuple of length 1, .* has a leaf"):
        broadcast_prefix(({"a": (0,), "b": 0}, 0), treedef, "in_axes")


def test_wrong_arguments_are_explained():
    treedef = tree.structure([1, 2])
    with pytest.raises(ValueError, match="Too few leaves.*expected 2, got 1"):
        tree.unflatten(treedef, [1])
    with pytest.raises(TypeError, match="PyTreeDef and then the leaves"):
        tree.unflatten([1, 2], treedef)
    with pytest.raises(ValueError, match="sortable"):
        tree.flatten({1: 1, "a": 2})


@pytest.mark.parametrize("flatten", [tree.flatten, tree.flatten_with_path])
def test_cycles_and_extreme_depth_are_explained(flatten):
    cyclic = {"a": [1]}
    cyclic["a"].append(cyclic)
    with pytest.raises(RecursionError, match=r"contain itself.*\['a'\]\[1\]"):
        flatten(cyclic)
    with pytest.raises(RecursionError, match="levels deep"):
        flatten(functools.reduce(lambda inner, _: [inner], range(5000), 1))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (1, [x]), lambda x: {"edges": x}, Layer])
def test_an_array_as_metadata_names_the_class(wrap):
    first, second = (Box(1, wrap(np.arange(3))) for _ in range(2))
    with pytest.raises(ValueError, match="Box has an array"):
        hash(tree.structure([first]))
    with pytest.raises(ValueError, match="Box has an array"):
        operator.eq(tree.structure(first), tree.structure(second))
    with pytest.raises(ValueError, match="Box has an array"):
        tree.map(operator.add, first, second)


def test_lists_and_dicts_serve_as_metadata():
    assert len({tree.structure(Box(1, {"sizes": [size]})) for size in (1, 2, 1)}) == 2


def test_bad_registrations_are_refused():
    @dataclasses.dataclass
    class Pair:
        a: int
        b: int

    with pytest.raises(ValueError, match="Duplicate"):
        tree_util.register_pytree_node_class(Box)
    with pytest.raises(ValueError, match=r"Missing fields: \['b'\]. Unexpected fields: \['c'\]"):
        tree_util.register_dataclass(Pair, ["a"], ["c"])
    with pytest.raises(TypeError, match="both"):
        tree_util.register_dataclass(Pair, ["a", "b"])
    tree_util.register_pytree_node(Pair, lambda pair: (pair.a, pair.b), lambda aux, children: None)
    with pytest.raises(ValueError, match="flattens .*Pair must return a pair"):
        tree.flatten(Pair(1, 2))
