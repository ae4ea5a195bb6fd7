"""One column of the user's data, whatever its dtype, in one of a few plain forms."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from smdml.design.wording import count, listing
from smdml.exceptions import DataError

#: A level of a category, an alternative, or a row's label.
Label = Hashable
#: Values as the user holds them: a NumPy array, a list, a Series or a DataFrame.
ArrayLike = np.ndarray | Sequence | pd.Series | pd.DataFrame
#: A column's name, its values, or one number for every row.
ColumnLike = str | float | ArrayLike

_TRUTH = {"1": 1, "yes": 1, "true": 1, "0": 0, "no": 0, "false": 0}
_WRITTEN_NUMBER = re.compile(r"[-+−(]?[$€£¥]?\s?-?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s?[%$€£)]?", re.I)
# A currency before a number, or a unit after it. "site 12", "12th" and "2001Q1" are labels.
_AMOUNT = re.compile(
    r"[-+−]?(?:[A-Z]{0,3}[$¢£¥฿\u20a0-\u20c0]|[A-Z]{3}\s|USD|EUR|GBP|CHF|Rs\.?|kr\.?)?\s?"
    r"(?P<number>[-+−]?\d[\d.,'\s]*)(?!st$|nd$|rd$|th$)(?P<unit>[^\d.,'\s_-]\D*|\D*m[23])?"
)
_GENOTYPE = re.compile(r"((\w)\2)+")  # AA, Aa and aa differ, however rare one is.
_NUMERIC = {
    "boolean": np.bool_,
    "integer": np.int64,
    "floating": np.float64,
    "mixed-integer-float": np.float64,
    "decimal": np.float64,
    "empty": np.float64,
}
_MOST_UNLABELLED = 10  # A scale with labelled ends has fewer; an age or an income has more.
_MOST_DOSES = 20  # More amounts than this are a measurement, not the arms of an experiment.
_RARE = 0.1  # A label this much rarer than its twin in another case is a slip.
_STATA_REMEDY = "If it comes from Stata, use pd.read_stata(..., convert_categoricals=False)."


@dataclass(frozen=True, eq=False)
class Column:
    """A private copy of a column, with the readings that models need.

    Attributes
    ----------
    name : str
    values : ndarray, (n,)
        float64, int64 or bool; where there are ``levels``, positions in them.
    kind : {"number", "boolean", "text", "category", "ordered", "date"}
    levels : Index or None
    missing : ndarray of bool, (n,), or None
        None if nothing is missing. ``values`` has no meaning in the rows that it marks.
    """

    name: str
    values: np.ndarray
    kind: str = "number"
    levels: pd.Index | None = None
    missing: np.ndarray | None = None

    @classmethod
    def read(cls, name: str, raw: Any) -> Column:
        """Copy a Series, array or list. Narrow numbers are widened; blank text is missing."""
        if not isinstance(raw, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)):
            raw = np.asarray(pd.Series(raw) if isinstance(raw, (list, tuple)) else raw)
        if raw.ndim != 1:
            raise DataError(f"{name!r} must be one column, but has shape {raw.shape}.")
        if isinstance(raw.dtype, pd.CategoricalDtype):
            labels = pd.Categorical(raw)
            kind = "ordered" if labels.ordered else "category"
            return _labelled(name, labels.codes.astype(np.int64), kind, labels.categories)
        if raw.dtype.kind == "c":
            raise DataError(f"{name!r} holds complex numbers.")
        if raw.dtype.kind not in "fiub":
            return _read_objects(name, raw)
        dtype = {"f": np.float64, "b": np.bool_}.get(raw.dtype.kind, np.int64)
        values: np.ndarray
        missing: Any
        if isinstance(raw.dtype, np.dtype):
            values, missing = np.array(np.asarray(raw), dtype=dtype), np.False_
        else:
            missing = np.asarray(pd.isna(raw))
            values = pd.Series(raw).to_numpy(dtype=dtype, na_value=dtype(0), copy=True)
        if dtype is np.float64:
            missing = np.isnan(values) | missing
        return cls(name, values, "boolean" if dtype is np.bool_ else "number", None, _any(missing))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray) -> Column:
        """Return these rows, given as positions or as a mask."""
        missing = None if self.missing is None else _any(self.missing[rows])
        return Column(self.name, self.values[rows], self.kind, self.levels, missing)

    def present(self) -> np.ndarray:
        """Return the values that are not missing."""
        return self.values if self.missing is None else self.values[~self.missing]

    def complete(self) -> Column:
        """Return the column, which is on the fitted rows, if none of it is missing."""
        if self.missing is not None:
            raise DataError(
                f"{self.name!r} is missing in {count(self.missing.sum())} of the fit. Fill it in, "
                "or fit the model without them."
            )
        return self

    def trimmed(self) -> Column:
        """Return the column without the levels that no row has."""
        if self.levels is None:
            return self
        used = np.bincount(self.present(), minlength=len(self.levels)) > 0
        if used.all():
            return self
        return replace(self, values=(used.cumsum() - 1)[self.values], levels=self.levels[used])

    def merged(self) -> Column:
        """Return text in which a label that Unicode writes in two ways is one label."""
        if self.levels is None or self.kind != "text":
            return self
        codes, levels = pd.factorize(self.levels.map(_spelling), sort=True)
        if len(levels) == len(self.levels):
            return self
        return replace(self, values=codes[self.values], levels=levels)

    def series(self) -> pd.Series:
        """Return the column as the user would read it."""
        if self.levels is None:
            series = pd.Series(self.values, name=self.name, copy=True)
            return series if self.missing is None else series.mask(self.missing)
        codes = self.values if self.missing is None else np.where(self.missing, -1, self.values)
        labels = pd.Categorical.from_codes(codes, self.levels, ordered=self.kind == "ordered")
        series = pd.Series(labels, name=self.name)
        return series.astype(self.levels.dtype) if self.kind in ("text", "date") else series

    def numbers(self) -> np.ndarray:
        """Return float64 values, NaN where missing; labels are an error, never their codes."""
        if self.levels is None:
            values = self.values.astype(np.float64, copy=False)
        elif infer_dtype(self.levels) in _NUMERIC:
            values = np.append(self.levels.to_numpy(np.float64), np.nan)[self.values]
        else:
            raise self.not_numbers()
        return values if self.missing is None else np.where(self.missing, np.nan, values)

    def binary(self) -> np.ndarray:
        """Return float64 zeros and ones, read from 0/1, True/False or yes/no."""
        if self.levels is None or infer_dtype(self.levels) in _NUMERIC:
            values = self.numbers()
        else:
            truth = [_TRUTH.get(str(level).lower(), -1) for level in self.levels]
            values = np.array(truth, dtype=np.float64)[self.values]
        other = (values != 0) & (values != 1)
        if self.missing is not None:
            other &= ~self.missing
            values = np.where(self.missing, np.nan, values)
        if other.any():
            raise DataError(
                f"{self.name!r} must hold 1/0, True/False or yes/no, but holds "
                f"{listing(self.take(other).categories()[1])} in {count(other.sum())}. Recode it."
                + (f" {_STATA_REMEDY}" if self.kind == "ordered" else "")
            )
        return values

    def factorized(self) -> Column:
        """Return the column as positions in its distinct values: sorted, unless a categorical."""
        if self.levels is not None:
            return self.trimmed()
        codes, levels = _distinct(self.values)
        column = Column(self.name, codes, "category", pd.Index(levels), self.missing)
        return column if self.missing is None else column.trimmed()

    def categories(self, ordered: bool = False) -> tuple[np.ndarray, list[Label]]:
        """Return each row's code, 0 ... J-1, and the J labels; 2.0 is labelled 2.

        With ``ordered``, labels that have no order but the alphabet's are an error.
        """
        column = self.factorized()
        assert column.levels is not None
        labels = column.levels.tolist()
        alphabetical = infer_dtype(column.levels) == "string" and labels == sorted(labels)
        if ordered and self.kind != "ordered" and (self.kind == "text" or alphabetical):
            raise DataError(
                f"{self.name!r} holds labels with no stated order: {listing(labels)}. Give one "
                "with pd.Categorical(..., categories=[lowest, ..., highest], ordered=True)."
            )
        if all(isinstance(label, float) and label.is_integer() for label in labels):
            labels = [int(label) for label in labels]
        return column.values, labels

    def positions(self, levels: Sequence[Label], among: str = "the fitted levels") -> np.ndarray:
        """Return each row's position in ``levels``, -1 where missing; other values are an error."""
        column = self.factorized()
        assert column.levels is not None
        known: dict[Label, int] = {_spelling(level): j for j, level in enumerate(levels)}
        known |= {level: j for j, level in enumerate(levels)}
        found = np.array([known.get(x, known.get(_spelling(x), -1)) for x in column.levels] + [0])
        codes = found[column.values]
        if (found < 0).any():
            rows = (found[column.present()] < 0).sum()
            raise DataError(
                f"{self.name!r} holds {listing(column.levels[found[:-1] < 0])} in {count(rows)}, "
                f"which is not among {among}: {listing(levels)}."
            )
        return codes if self.missing is None else np.where(self.missing, -1, codes)

    def like(self, fitted: Column) -> Column:
        """Return new data, none of it missing, in the form that the fit saw."""
        if fitted.kind == "date":
            return Column.read(self.name, pd.to_datetime(self.series()))
        if fitted.levels is not None:
            return replace(fitted, values=self.positions(fitted.levels.tolist()))
        if fitted.kind == "boolean":
            return replace(fitted, values=self.binary() == 1)
        return self if self.kind == "number" else replace(fitted, values=self.numbers())

    def check_is_category(self) -> None:
        """Refuse labels that are probably numbers or slips, before they turn into dummies."""
        levels = self.trimmed().levels
        assert levels is not None
        labels, override = levels[:: max(1, len(levels) // 500)], f"write C({self.name})"
        if self.kind == "text":
            numbers = sum(bool(_WRITTEN_NUMBER.fullmatch(str(label))) for label in labels)
            amounts = [found for label in labels if (found := _AMOUNT.fullmatch(str(label)))]
            sizes, units = (len({found[part] for found in amounts}) for part in ("number", "unit"))
            mistaken = 2 * numbers >= max(len(labels), 1)
            # In "11 Farming", "21 Mining", ..., each number has a word of its own: no unit.
            mistaken |= sizes > max(_MOST_DOSES, 4 * units) and 2 * len(amounts) > len(labels)
            override += " or make it a categorical"
        else:
            mistaken = _MOST_UNLABELLED < sum(isinstance(x, Real) for x in labels) < len(labels)
        if mistaken or self.kind == "date":
            raise DataError(f"{self.not_numbers()} For a dummy a value, {override}.")
        self.checked_labels()

    def checked_labels(self) -> Column:
        """Return `merged` text, unless a label is "." or a rare twin of another in case."""
        column = self.merged().trimmed()
        if column.levels is None or self.kind != "text":
            return column
        sizes, usual = np.bincount(column.present()), dict[str, int]()
        for j in np.argsort(-sizes, kind="stable").tolist():
            label = column.levels[j]
            key = str(label).casefold()
            twin = usual.setdefault(key, j)
            if label == ".":
                cause, meant = "which stands for a missing value in Stata and SAS", None
            elif sizes[j] <= _RARE * sizes[twin] and not _GENOTYPE.fullmatch(key):
                meant = column.levels[twin]
                cause = f"which differs only in case from {meant!r} in {count(sizes[twin])}"
            else:
                continue
            raise DataError(
                f"{self.name!r} holds {label!r} in {count(sizes[j])}, {cause}. Recode it with "
                f".replace({ ({label: meant})!r}). If it is a label of its own, make the column "
                "a categorical."
            )
        return column

    def not_numbers(self) -> DataError:
        """Return the error for labels where numbers are needed."""
        assert self.levels is not None
        if self.kind == "date":
            return DataError(f"{self.name!r} holds dates. Turn them into numbers, such as years.")
        odd = np.asarray(pd.isna(pd.to_numeric(self.levels.astype(str), errors="coerce")))
        odd = odd if odd.any() else ~odd
        what, remedy = "text", "Strip all but the number, and convert it with pd.to_numeric."
        if self.kind != "text":
            what, remedy = "labels", _STATA_REMEDY
        return DataError(
            f"{self.name!r} holds {what}, not numbers, in {count(odd[self.present()].sum())}: "
            f"{listing(self.levels[odd])}. {remedy}"
        )


def _any(mask: np.ndarray) -> np.ndarray | None:
    return mask if mask.any() else None


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return codes and sorted distinct values. Integers that lie close together need no hashing."""
    whole = values.dtype.kind == "i" and len(values) > 0
    if not whole or int(values.max()) - (least := int(values.min())) >= len(values):
        return pd.factorize(values, sort=True)
    shifted = values - least
    used = np.bincount(shifted) > 0
    return shifted if used.all() else (used.cumsum() - 1)[shifted], least + np.flatnonzero(used)


def _spelling(label: Label) -> str:
    return unicodedata.normalize("NFC", str(label))


def _labelled(name: str, codes: np.ndarray, kind: str, levels: pd.Index) -> Column:
    if len(levels) == 0:
        return Column(name, np.zeros(len(codes)), missing=_any(codes < 0))
    return Column(name, codes, kind, levels, _any(codes < 0))


def _read_objects(name: str, raw: Any) -> Column:
    """Read text, dates, or numbers and booleans that are stored as Python objects."""
    try:
        codes, distinct = pd.factorize(raw)
    except (TypeError, NotImplementedError):
        raise DataError(f"{name!r} holds lists or other containers, not single values.") from None
    # Stata saves a missing string as "", and spreadsheets leave spaces around labels.
    tidy = [(x.strip() or None) if isinstance(x, str) else x for x in distinct.tolist()]
    if distinct.dtype.kind in "mM":
        tidy = distinct
    merged, levels = pd.factorize(pd.Index(tidy, tupleize_cols=False), sort=True)
    codes = np.append(merged, -1)[codes]
    content = infer_dtype(levels)
    if content in _NUMERIC:
        values = np.array([*levels.tolist(), 0], dtype=_NUMERIC[content])[codes]
        kind = "boolean" if content == "boolean" else "number"
        return Column(name, values, kind, None, _any(codes < 0))
    dated = content.startswith(("date", "time", "period"))
    return _labelled(name, codes, "date" if dated else "text", levels)
