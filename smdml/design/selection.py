"""Data in which the outcome is seen only on the rows that are selected."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from smdml.design.columns import Column
from smdml.design.design import Recipe
from smdml.design.inputs import RowInput
from smdml.design.raw import RawData
from smdml.design.wording import count, listing
from smdml.exceptions import DataError

#: The key of the selection equation among the further right-hand sides.
SELECT = "select"
SELECTED = RowInput("selected", "binary", predicts=False)
#: Marks the unselected rows that lack a variable which only the outcome's equation has.
UNKNOWN = RowInput("unknown regressor", "binary", predicts=False)


def with_unselected_rows(recipe: Recipe, raw: RawData) -> tuple[Recipe, RawData]:
    """Fill in what the unselected rows need not have, so that they are not dropped for lacking it.

    That is the outcome, and the variables that only its equation uses. They borrow the values of
    selected rows, which the likelihood never reads.
    """
    if SELECT not in recipe.extra or not len(raw):
        return recipe, raw
    outcome = recipe.outcomes[0].observe(raw.y)
    absent = _lacking([outcome], len(raw))
    indicator = raw.keywords.get(SELECTED.name, Column(f"{outcome.name} is present", ~absent))
    selected = indicator.binary() == 1
    # A row that lacks something that selection depends on is dropped whether or not it is selected.
    needed = [raw.t[name] for name in recipe.extra[SELECT].variables]
    usable = ~_lacking([*needed, *raw.w.values(), *raw.keywords.values()], len(raw))
    own = {name: column for name, column in raw.t.items() if column not in needed}
    unknown = _lacking(own.values(), len(raw))
    if (contradicted := selected & absent & usable & ~unknown).any():
        raise DataError(
            f"{outcome.name!r} is missing in {count(contradicted.sum())} that {indicator.name!r} "
            f"marks as selected ({listing(raw.source.index[contradicted])}). Mark them as not "
            "selected, or leave them out with subset= if they are missing by chance."
        )
    if not (donors := selected & usable & ~unknown).any():
        raise DataError(f"No complete row is selected, so {outcome.name!r} is never seen.")
    keywords, inputs = raw.keywords | {SELECTED.name: indicator}, recipe.inputs
    if (kept := unknown & usable & ~selected).any():
        lacking = [name for name, x in own.items() if _lacking([x], len(raw))[kept].any()]
        keywords[UNKNOWN.name] = Column(listing(lacking), kept)
        inputs = inputs | {UNKNOWN.name: UNKNOWN}
    t, y = _filled(own, ~selected & unknown, donors), _filled(raw.y, ~selected, donors)
    return replace(recipe, inputs=inputs), replace(raw, t=raw.t | t, y=y, keywords=keywords)


def _lacking(columns: Collection[Column], n: int) -> np.ndarray:
    masks = [column.missing for column in columns if column.missing is not None]
    return np.any([np.zeros(n, dtype=bool), *masks], axis=0)


def _filled(
    columns: Mapping[str, Column], rows: np.ndarray, donors: np.ndarray
) -> dict[str, Column]:
    """Give the `rows` the values of the `donors` in turn, so that splines keep their knots."""
    source = np.arange(len(rows))
    source[rows] = np.resize(np.flatnonzero(donors), rows.sum())
    return {name: column.take(source) for name, column in columns.items()}
