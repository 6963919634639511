"""Integer index expressions with known ranges, which is what lets index maps cancel and guards fold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from gradix._base.records import dataclass
from gradix.backend.kernel import Value


@dataclass(eq=False, slots=True)
class Symbol:
    """A run-time integer between `low` and `high`. It has no value if it only probes an index map."""

    value: Value | None
    low: int
    high: int


@dataclass(frozen=True, slots=True)
class Division:
    """The quotient or the remainder of an index that is not negative wherever it is used."""

    dividend: Index
    divisor: int
    is_remainder: bool

    @property
    def low(self) -> int:
        return 0 if self.is_remainder else max(self.dividend.low, 0) // self.divisor

    @property
    def high(self) -> int:
        return self.divisor - 1 if self.is_remainder else max(self.dividend.high, 0) // self.divisor


Term: TypeAlias = Symbol | Division


class Index:
    """A constant plus multiples of terms."""

    __slots__ = ("_hash", "constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Term, int] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}
        self._hash = hash((constant, frozenset(terms.items()))) if terms else constant

    @staticmethod
    def of(term: Term) -> Index:
        return Index(0, {term: 1})

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    @property
    def low(self) -> int:
        return self.constant + sum([c * (term.low if c > 0 else term.high) for term, c in self.terms.items()])

    @property
    def high(self) -> int:
        return self.constant + sum([c * (term.high if c > 0 else term.low) for term, c in self.terms.items()])

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        return weighted_sum((self, other), (1, 1))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else weighted_sum((self,), (factor,))

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole = {term: c // divisor for term, c in self.terms.items() if c % divisor == 0}
        rest = Index(self.constant, {term: c for term, c in self.terms.items() if c % divisor})
        carried = rest.low // divisor
        quotient, rest = Index(carried, whole), rest + -carried * divisor
        if rest.high < divisor:
            return quotient, rest
        return quotient + Index.of(Division(rest, divisor, False)), Index.of(Division(rest, divisor, True))

    def symbols(self) -> set[Symbol]:
        return set().union(*[{t} if isinstance(t, Symbol) else t.dividend.symbols() for t in self.terms])


Point: TypeAlias = tuple[Index, ...]
ZERO = Index()


def weighted_sum(indices: Iterable[Index], weights: Iterable[int]) -> Index:
    constant = 0
    terms: dict[Term, int] = {}
    for index, weight in zip(indices, weights, strict=True):
        if weight:
            constant += weight * index.constant
            for term, coefficient in index.terms.items():
                terms[term] = terms.get(term, 0) + weight * coefficient
    if not terms:
        return Index(constant)
    terms = {term: coefficient for term, coefficient in terms.items() if coefficient}
    for term, coefficient in terms.items():
        if isinstance(term, Division) and term.is_remainder:
            quotient = Division(term.dividend, term.divisor, False)
            if terms.get(quotient) == coefficient * term.divisor:  # d * (x // d) + x % d is x.
                del terms[term], terms[quotient]
                return weighted_sum((Index(constant, terms), term.dividend), (1, coefficient))
    return Index(constant, terms)


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def flatten(point: Sequence[Index], shape: Sequence[int]) -> Index:
    return weighted_sum(point, row_major_strides(shape))


def unflatten(index: Index, shape: Sequence[int]) -> Point:
    point = []
    for size in reversed(shape[1:]):
        index, position = divmod(index, size)
        point.append(position)
    return (index, *reversed(point)) if shape else ()
