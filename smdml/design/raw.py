"""The variables that a model uses, row by row, before any term is evaluated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from smdml.design.columns import Column
from smdml.design.source import Source


@dataclass(frozen=True)
class Dropped:
    """The rows (cases, on choice data) that were left out.

    Attributes
    ----------
    total : int
        How many had a missing value.
    by_variable : dict
        How many of them lacked each variable; a row may count under several.
    zero_weight : int
        How many others had a weight of zero. Stata and R leave these out too.
    uninformative : dict
        How many others say nothing once fixed effects are absorbed, by the reason.
    """

    total: int = 0
    by_variable: dict[str, int] = field(default_factory=dict)
    zero_weight: int = 0
    uninformative: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class RawData:
    """Variables by name, on n cases.

    Attributes
    ----------
    source : Source
    t : dict of Column
        The regressors' variables, a value a *cell*. On choice data the cells are the True entries
        of ``available``, one alternative after another; otherwise they are the cases.
    w, y, keywords : dict of Column
        The variables after the bar, those of the response, and the row-aligned keywords.
    available : ndarray of bool, (J, n), or None
    gaps : dict of ndarray
        Cases that lack something else, such as their availability, by its name.
    """

    source: Source
    t: dict[str, Column]
    w: dict[str, Column]
    y: dict[str, Column]
    keywords: dict[str, Column]
    available: np.ndarray | None = None
    gaps: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.source.rows if self.source.cases is None else self.source.cases)

    @cached_property
    def case_of_cell(self) -> np.ndarray:
        """Each cell's case."""
        if self.available is None:
            return np.arange(len(self))
        return np.broadcast_to(np.arange(len(self)), self.available.shape)[self.available]

    @property
    def n_cells(self) -> int:
        """The length of the columns in ``t``."""
        return len(self) if self.available is None else int(np.count_nonzero(self.available))

    def any_cell(self, marked: np.ndarray) -> np.ndarray:
        """Return which cases have a marked cell."""
        return np.bincount(self.case_of_cell[marked], minlength=len(self)) > 0

    def spread(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """Return cells' values as (n,) or, on choice data, as (J, n)."""
        if self.available is None:
            return values
        table = np.full(self.available.shape, fill, dtype=values.dtype)
        table[self.available] = values
        return table

    def is_shared(self, values: np.ndarray) -> bool:
        """Return whether cells' values are the same for all alternatives of each case."""
        return nests(values, self.case_of_cell)

    def missing(self, y: bool = True) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each variable that has missing values, with the cases that lack it."""
        for column in (*(self.y.values() if y else ()), *self.w.values(), *self.keywords.values()):
            if column.missing is not None:
                yield column.name, column.missing
        for column in self.t.values():
            if column.missing is not None:
                yield column.name, self.any_cell(column.missing)
        yield from ((name, cases) for name, cases in self.gaps.items() if cases.any())

    def take(self, keep: np.ndarray) -> RawData:
        """Keep the cases that a mask marks."""
        if keep.all():
            return self
        return RawData(
            self.source.take(keep),
            _take(self.t, keep[self.case_of_cell]),
            _take(self.w, keep),
            _take(self.y, keep),
            _take(self.keywords, keep),
            None if self.available is None else np.ascontiguousarray(self.available[:, keep]),
            {name: cases[keep] for name, cases in self.gaps.items()},
        )


def nests(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Return whether `outer` has one value within each level of the codes `inner`."""
    one = np.empty(inner.max(initial=0) + 1, outer.dtype)
    one[inner] = outer
    return bool((one[inner] == outer).all())


def _take(columns: Mapping[str, Column], keep: np.ndarray) -> dict[str, Column]:
    return {name: column.take(keep) for name, column in columns.items()}
