"""gradix's `dataclass` is held to the standard one."""

import copy
import dataclasses
import inspect
import itertools
from typing import ClassVar

import pytest

from gradix._base import records

OPTIONS = [dict(zip(("frozen", "eq", "slots"), flags)) for flags in itertools.product((False, True), repeat=3)]


def outcome(action, *args):
    try:
        return action(*args)
    except (TypeError, AttributeError) as error:
        return type(error), str(error)


def behaviour(for_base, for_child, options):
    checked = []

    @for_base(**options)
    class Base:
        kind: ClassVar[str] = "base"
        x: int
        y: tuple = (1,)

    @for_child(**options)
    class Child(Base):
        z: str = "z"

        def __post_init__(self):
            checked.append(self.z)

    @for_child(**options)
    class WithFactory(Base):
        z: tuple = dataclasses.field(default_factory=tuple, compare=False)

    @for_child(**options)
    class Empty:
        def __repr__(self):
            return "own"

    class Undecorated(Base):
        pass

    seen = [repr(Empty()), Empty() == Empty(), Base(1) == Undecorated(1), outcome(setattr, Undecorated(1), "other", 1)]
    for cls in (Child, Base, WithFactory, Undecorated):
        value = cls(1, y=(2,))
        seen += [repr(value), cls.__match_args__, repr(dataclasses.replace(value, x=5)), repr(copy.deepcopy(value))]
        seen += [[(p.name, repr(p.default)) for p in inspect.signature(cls).parameters.values()], outcome(cls)]
        seen += [value == cls(1, (2,)), value == cls(2), outcome(lambda: len({value, cls(1, (2,)), cls(3)}))]
        seen += [outcome(setattr, value, "x", 7), value.x, outcome(delattr, value, "y")]
    return seen, checked


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_records_behave_as_standard_dataclasses_and_mix_with_them(options):
    ours, standard = records.dataclass, dataclasses.dataclass
    expected = behaviour(standard, standard, options)
    for decorators in (ours, ours), (ours, standard), (standard, ours):
        assert behaviour(*decorators, options) == expected
