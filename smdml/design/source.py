"""The user's rows, and how a column named or handed over later lines up with them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from smdml.design.columns import ArrayLike, Column, ColumnLike, Label
from smdml.design.wording import count, listing, suggestion
from smdml.exceptions import DataError

_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


@dataclass(frozen=True, eq=False)
class Source:
    """The m rows in use out of those that the user gave, and the n cases that they form.

    Attributes
    ----------
    frame : DataFrame or None
        A snapshot of the m rows; None for arrays.
    given : Index
        The labels of all the rows that the user gave.
    rows : ndarray, (m,)
        The positions of the rows in use among them.
    labelled : bool
        Whether the labels are the user's own, so that a Series must match them.
    owner : ndarray, (m,), or None
        On long data, each row's case. Otherwise a row is a case.
    cases, given_cases : Index or None
        On long data, the identifiers of the cases in use and of all that were given.
    """

    frame: pd.DataFrame | None
    given: pd.Index
    rows: np.ndarray
    labelled: bool = True
    owner: np.ndarray | None = None
    cases: pd.Index | None = None
    given_cases: pd.Index | None = None

    @classmethod
    def of_frame(cls, data: Any, subset: ArrayLike | None = None) -> Source:
        """Take a snapshot of a frame, a mapping of columns, or one row."""
        if isinstance(data, pd.Series):
            data = data.to_frame().T
        elif isinstance(data, Mapping):
            data = pd.DataFrame(data, index=[0] if all(map(np.isscalar, data.values())) else None)
        elif not isinstance(data, pd.DataFrame):
            raise DataError(f"A formula needs a pandas DataFrame, not {type(data).__name__}.")
        frame = data.copy(deep=not _COPY_ON_WRITE)
        return cls(frame, frame.index, np.arange(len(frame))).subset(subset)

    @classmethod
    def of_arrays(
        cls, arrays: Mapping[str, ArrayLike | None], subset: ArrayLike | None = None
    ) -> Source:
        """Check that arrays have the same rows: one length and, if pandas, one index."""
        given = {name: array for name, array in arrays.items() if array is not None}
        lengths = {name: len(array) for name, array in given.items()}
        if len(set(lengths.values())) > 1:
            sizes = ", ".join(f"{name} has {count(size)}" for name, size in lengths.items())
            raise DataError(f"The lengths differ: {sizes}.")
        indexes = {k: a.index for k, a in given.items() if isinstance(a, (pd.Series, pd.DataFrame))}
        index = next(iter(indexes.values())) if indexes else pd.RangeIndex(max(lengths.values()))
        for name, other in indexes.items():
            if not other.equals(index):
                raise DataError(
                    f"The index of {name} differs from that of {next(iter(indexes))}. Align them, "
                    "or pass .to_numpy() to match rows by position."
                )
        return cls(None, index, np.arange(len(index)), bool(indexes)).subset(subset)

    @property
    def labels(self) -> pd.Index:
        """The labels of the m rows."""
        return self.given if len(self.rows) == len(self.given) else self.given[self.rows]

    @property
    def index(self) -> pd.Index:
        """The labels of the n cases."""
        return self.labels if self.cases is None else self.cases

    @property
    def names(self) -> list[Label]:
        """The frame's columns and the names of its index."""
        if self.frame is None:
            return []
        return [*self.frame.columns, *(name for name in self.given.names if name is not None)]

    def subset(self, subset: ArrayLike | None) -> Source:
        """Keep the rows that a mask or a list of labels selects."""
        if subset is None:
            return self
        if isinstance(subset, str):
            raise DataError(f"subset= takes a mask or row labels, such as data.eval({subset!r}).")
        if Column.read("subset", subset).kind == "boolean":
            return self.take_rows(self.read(subset, "subset").numbers() == 1)
        wanted = pd.Index(subset)
        if not wanted.isin(self.given).all() or (self.given.is_unique and not wanted.is_unique):
            raise DataError(
                "subset= must hold True and False, or labels of the data's index, each once."
            )
        return self.take_rows(self.given.isin(wanted))

    def take_rows(self, keep: np.ndarray) -> Source:
        """Keep the rows that a mask of length m marks."""
        if keep.all():
            return self
        return replace(
            self,
            frame=None if self.frame is None else self.frame.take(np.flatnonzero(keep)),
            rows=self.rows[keep],
            owner=None if self.owner is None else self.owner[keep],
        )

    def take(self, keep: np.ndarray) -> Source:
        """Keep the cases that a mask of length n marks."""
        if self.owner is None or self.cases is None:
            return self.take_rows(keep)
        renumbered = replace(self, owner=(keep.cumsum() - 1)[self.owner], cases=self.cases[keep])
        return renumbered.take_rows(keep[self.owner])

    def with_columns(self, columns: Mapping[str, ArrayLike]) -> Source:
        """Add columns to the snapshot."""
        if not columns or self.frame is None:
            return self
        aligned = {k: self.read(v, k).series().array for k, v in columns.items()}
        return replace(self, frame=self.frame.assign(**aligned))

    def series(self, name: Label) -> pd.Series:
        """Return a column of the frame, or a level of its index."""
        if self.frame is not None and name in self.frame.columns:
            series = self.frame[name]
            if series.ndim > 1:
                raise DataError(f"The data have {series.shape[1]} columns named {name!r}.")
            return series
        if name in self.given.names:
            return pd.Series(self.labels.get_level_values(name))
        if self.frame is None:
            raise DataError(f"There is no column {name!r}: with arrays, pass the values.")
        hint = suggestion(str(name), self.names)
        parts = re.split(r"\s*(?:[:^*]|#+)\s*", str(name))
        if len(parts) > 1 and all(part in self.names for part in parts):
            hint = f" For their combinations, make a column of data.groupby({parts}).ngroup()."
        raise DataError(f"The data have no column {name!r}.{hint}")

    def read(self, what: ColumnLike, name: str) -> Column:
        """Return a column name, number, array or Series on the m rows."""
        if isinstance(what, str):
            return Column.read(what, self.series(what))
        if isinstance(what, Real):
            return Column(name, np.full(len(self.rows), float(what)))
        if what is None or callable(what) or isinstance(what, set | Mapping):
            raise DataError(
                f"{name} must be a column's name or its values, not {type(what).__name__}."
            )
        if isinstance(what, pd.DataFrame) and what.shape[1] == 1:
            what = what.iloc[:, 0]
        elif isinstance(what, np.ndarray) and what.shape[1:] == (1,):
            what = what[:, 0]
        column = Column.read(name, what)
        labels = what.index if isinstance(what, pd.Series) else None
        rows = self.locate(len(column), labels, name)
        return column if rows is None else column.take(rows)

    def locate(self, length: int, labels: pd.Index | None, name: str) -> np.ndarray | None:
        """Return where the m rows lie among another object's; None if they are just those."""
        if labels is not None and self.labelled and not labels.equals(self.given):
            return _find(self.labels, labels, name)
        if length == len(self.rows):
            return None
        if length == len(self.given):
            return self.rows
        used = (
            "" if len(self.rows) == len(self.given) else f", of which {len(self.rows):,} are used"
        )
        raise DataError(f"{name} has {count(length)}, but the data have {len(self.given):,}{used}.")

    def fetch(self, what: ColumnLike, name: str) -> Column:
        """Return a column name, number, array or Series on the n cases."""
        if self.cases is None or self.owner is None:
            return self.read(what, name)
        if np.ndim(what) == 0 or len(what) in (len(self.given), len(self.rows)):
            return self._collapse(self.read(what, name))
        if isinstance(what, pd.Series):
            rows = _find(self.cases, what.index, name)
            return Column.read(name, what if rows is None else what.iloc[rows])
        # Cases are sorted, so a value a case is clear only if the data came in that order too.
        if len(what) == len(self.cases) and (np.diff(pd.unique(self.owner)) > 0).all():
            return Column.read(name, what)
        raise DataError(
            f"{name} has {count(len(what), 'value')}. Give one for each of the data's "
            f"{count(len(self.given))}, or a Series indexed by case."
        )

    def _collapse(self, column: Column) -> Column:
        """Return one value a case, missing if any of its rows is."""
        assert self.cases is not None and self.owner is not None
        row = np.zeros(len(self.cases), dtype=np.intp)
        row[self.owner] = np.arange(len(self.owner))
        differs = column.values != column.values[row][self.owner]
        missing = None
        if column.missing is not None:
            missing = np.bincount(self.owner[column.missing], minlength=len(row)) > 0
            differs &= ~missing[self.owner]
        if differs.any():
            cases = self.cases[np.unique(self.owner[differs])]
            raise DataError(
                f"{column.name!r} varies within {count(len(cases), 'case')} ({listing(cases)}). "
                "Characteristics after the bar, weights and groups need one value a case."
            )
        return replace(column, values=column.values[row], missing=missing)


def _find(wanted: pd.Index, labels: pd.Index, name: str) -> np.ndarray | None:
    """Return the position of each wanted label; None if the two are the same."""
    if labels.equals(wanted):
        return None
    if not (labels.is_unique and wanted.is_unique):
        problem = "labels repeat"
    elif ((rows := labels.get_indexer(wanted)) < 0).any():
        problem = f"it lacks {count((rows < 0).sum(), 'label')} ({listing(wanted[rows < 0])})"
    else:
        return rows
    raise DataError(
        f"The index of {name} does not match the data's: {problem}. Give it the data's index."
    )
