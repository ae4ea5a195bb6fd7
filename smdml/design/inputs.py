"""Values that each row brings beside the formula: weights, limits, an offset and the like."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from smdml.design.columns import Column, ColumnLike
from smdml.design.wording import count
from smdml.exceptions import DataError


@dataclass(frozen=True)
class RowInput:
    """A keyword that takes a column's name, an array or a number. A model declares its own.

    Attributes
    ----------
    kind
        What its values must be. A "limit" may be infinite, a "count" is a whole weight, and a
        "label" names the unit that a row belongs to.
    predicts
        Whether predictions depend on it, so that new data must supply it.
    """

    name: str
    kind: Literal["number", "positive", "binary", "limit", "weight", "count", "label"] = "number"
    predicts: bool = True
    default: float | None = None

    def values(self, column: Column) -> np.ndarray:
        """Return the column as numbers, checked against the kind; labels as codes 0, 1, …."""
        if self.kind == "label":
            return column.merged().factorized().values
        values = column.binary() if self.kind == "binary" else column.numbers()
        rules = []
        if self.kind != "limit":
            check_finite(column.name, values)
        if self.kind in ("weight", "count"):
            rules.append((values < 0, "negative", "A weight cannot be."))
        if self.kind == "count":
            remedy = "Frequencies count rows; for sampling weights use weights=."
            rules.append((values != np.round(values), "not an integer", remedy))
        if self.kind == "positive":
            rules.append((values <= 0, "zero or negative", "It must be positive: drop those rows."))
        for broken, problem, remedy in rules:
            if broken.any():
                name = self.name if column.name == self.name else f"{self.name}={column.name!r}"
                raise DataError(f"{name} is {problem} in {count(broken.sum())}. {remedy}")
        return values


#: What the caller gave for each input; None leaves it out.
Inputs = Mapping[RowInput, ColumnLike | None]

WEIGHTS = RowInput("weights", "weight", predicts=False)
FREQ_WEIGHTS = RowInput("freq_weights", "count", predicts=False)
OFFSET = RowInput("offset")
MUNDLAK = RowInput("mundlak", "label", predicts=False)
PANEL = RowInput("panel", "label", predicts=False)
_MOST_LISTED = 10


def absorbed_inputs(absorb: ColumnLike | None) -> dict[RowInput, ColumnLike]:
    """Return an input for each factor in ``absorb=``: "absorb", "absorb 2" and so on."""
    return {
        RowInput(f"absorb {k}" if k > 1 else "absorb", "label", predicts=False): factor
        for k, factor in enumerate(one_or_several(absorb), 1)
    }


def one_or_several(what: ColumnLike | None) -> list[ColumnLike]:
    """Return the columns in a name, a vector, a short list of either, or a table."""
    if isinstance(what, pd.DataFrame):
        return [column for _, column in what.items()]
    if isinstance(what, np.ndarray) and what.ndim == 2:
        return list(what.T)
    short = list(what) if isinstance(what, list | tuple) and len(what) <= _MOST_LISTED else None
    if short is not None and all(isinstance(one, str) or np.ndim(one) for one in short):
        return short
    return [] if what is None else [what]


def check_finite(name: str, values: np.ndarray) -> None:
    """Raise if values of shape (n,) or (width, n) hold an infinity."""
    infinite = np.isinf(values)
    if infinite.any():
        raise DataError(
            f"{name!r} is infinite in {count(np.atleast_2d(infinite).any(axis=0).sum())}. Correct "
            "those values (the logarithm of zero is a common cause), or leave the rows out."
        )
