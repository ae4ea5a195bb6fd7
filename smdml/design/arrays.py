"""Arrays and frames as named columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from smdml.design.columns import ArrayLike, Column
from smdml.design.layouts import Packed
from smdml.design.source import Source
from smdml.design.wording import listing
from smdml.exceptions import DataError

_LETTERS = {"endogenous": "d", "instruments": "z"}


def width(array: ArrayLike) -> int:
    """Return the number of columns; a vector has one."""
    shape = np.shape(array)
    return shape[1] if len(shape) > 1 else 1


def regressor_names(exog: ArrayLike) -> list[str]:
    """Return statsmodels' names for unnamed regressors: ``const``, ``x1``, ``x2``, ...."""
    names = [f"x{j + 1}" for j in range(width(exog))]
    if isinstance(exog, pd.DataFrame) or not len(exog):
        return names
    table = np.asarray(exog).reshape(len(exog), -1)
    for j in np.flatnonzero((table[0] == table[-1]) & (table[0] != 0)):
        if (table[:, j] == table[0, j]).all():
            return [*names[:j], "const", *names[j:-1]]
    return names


def read(source: Source, array: ArrayLike, names: Sequence[str], role: str) -> dict[str, Column]:
    """Return the columns on the source's rows, under ``names`` unless they have their own."""
    if isinstance(array, pd.Series):
        array = array.to_frame(names[0] if array.name is None else array.name)
    if isinstance(array, pd.DataFrame):
        names, raw = [str(name) for name in array.columns], [column for _, column in array.items()]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise DataError(f"{role} has several columns named {listing(sorted(repeated))}.")
    elif np.ndim(array) == 1:
        raw = [array]
    elif np.ndim(array) == 2:
        raw = list(np.asarray(array).T)
    else:
        raise DataError(f"{role} must have one or two dimensions, but has shape {np.shape(array)}.")
    if len(raw) != len(names):
        raise DataError(f"{role} must have {len(names)} column(s), but has {len(raw)}.")
    whole = len(source.rows) == len(source.given) == len(array)
    if whole and isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype.kind == "f":
        return _read_floats(np.asarray(array), names)
    return {name: source.read(column, name) for name, column in zip(names, raw, strict=True)}


def _read_floats(array: np.ndarray, names: Sequence[str]) -> dict[str, Column]:
    """Copy the columns into the rows of one matrix, in blocks that stay in the cache."""
    matrix, step = np.empty(array.shape[::-1]), max(2**15 // max(len(names), 1), 64)
    gaps = False
    for start in range(0, len(array), step):
        block = array[start : start + step]
        matrix[:, start : start + step] = block.T
        gaps |= bool(np.isnan(block).any())
    columns = zip(names, matrix, strict=True)
    return {name: Column.read(name, row) if gaps else Column(name, row) for name, row in columns}


def as_numbers(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Return regressors as numbers: only a formula turns labels into dummies."""
    return {
        name: Column(name, column.numbers(), missing=column.missing)
        for name, column in columns.items()
    }


def further(
    source: Source, array: ArrayLike, known: Mapping[str, Column], role: str
) -> dict[str, Column]:
    """Return the regressors of a second equation. One that is `known` already keeps its name."""
    if np.ndim(array) not in (1, 2):
        raise DataError(f"{role} must be an array or a frame of regressors.")
    names = [name.replace("x", "z") for name in regressor_names(array)]
    found = {}
    for name, column in as_numbers(read(source, array, names, role)).items():
        twins = (k for k, x in known.items() if np.array_equal(x.values, column.values, True))
        if (twin := next(twins, None)) is None and name in known:
            raise DataError(f"exog and {role} have different columns named {name!r}. Rename one.")
        if twin in found:
            raise DataError(f"{role} holds {twin!r} twice. Drop one.")
        found[twin or name] = column if twin is None else known[twin]
    return found


def further_columns(source: Source, array: ArrayLike, role: str) -> dict[str, Column]:
    """Return the columns of ``endogenous=`` or ``instruments=``."""
    return as_numbers(read(source, _checked(array, role), _numbered(role, width(array)), role))


def further_attributes(
    layout: Packed, source: Source, avail: ArrayLike | None, array: ArrayLike, role: str
) -> dict[str, Column]:
    """Return the same for choices, where each has a value for every alternative."""
    shape, size = np.shape(_checked(array, role)), len(layout.alternatives)
    count, rest = divmod(int(np.prod(shape[1:])), size)
    if (
        rest
        or shape[:1] != (len(source.given),)
        or shape[1:] not in [(size, count), (size * count,)]
    ):
        cases = len(source.given)
        raise DataError(
            f"{role} has shape {shape}, but needs ({cases}, {size}) or ({cases}, {size}, K)."
        )
    named = replace(layout, attributes=tuple(_numbered(role, count)))
    return named.unpack(source, array, avail, None).t


def with_endogenous(exog: ArrayLike | None, endogenous: ArrayLike | None) -> ArrayLike | None:
    """Return new rows' regressors in one array, with the `endogenous` ones last."""
    if endogenous is None:
        return exog
    if exog is None or len(exog) != len(endogenous):
        raise DataError("endogenous= needs exog, with as many rows.")
    if np.ndim(exog) == 3:
        return np.dstack([exog, endogenous])
    if isinstance(exog, pd.DataFrame) and isinstance(endogenous, pd.Series | pd.DataFrame):
        return pd.concat([exog, endogenous], axis=1)
    return np.column_stack([exog, endogenous])


def _numbered(role: str, count: int) -> list[str]:
    return [f"{_LETTERS[role]}{j + 1}" for j in range(count)]


def _checked(array: ArrayLike, role: str) -> ArrayLike:
    if not np.ndim(array) or np.asarray(array[:1]).dtype.kind == "U":
        raise DataError(f"With arrays, {role}= takes the values themselves, not {array!r}.")
    return array
