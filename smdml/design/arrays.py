"""Arrays and frames as named columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from smdml.design.columns import ArrayLike, Column
from smdml.design.source import Source
from smdml.design.wording import listing
from smdml.exceptions import DataError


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
    return {name: source.read(column, name) for name, column in zip(names, raw, strict=True)}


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
