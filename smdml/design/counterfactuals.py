"""The fitted cases, facing other attributes or other alternatives."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from smdml.design.columns import ArrayLike
from smdml.design.design import Design
from smdml.design.layouts import Packed
from smdml.design.lending import Like, with_borrowers
from smdml.design.new_data import complete_rows, outside_range, read_regressors
from smdml.design.raw import RawData
from smdml.design.source import Source
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, SpecificationError


class Counterfactual(NamedTuple):
    """The fitted cases, in their order and with their W and weights, facing other alternatives.

    ``outside`` is what `outside_range` gives.
    """

    design: Design
    outside: dict[str, float]


def counterfactual(
    design: Design, data: ArrayLike, avail: ArrayLike | None = None, like: Like = None
) -> Counterfactual:
    """Match choice data with other attributes or availability to the fitted cases.

    The cases may come in any order, and may include those that the fit left out. For a model
    built from packed arrays, ``avail`` defaults to that of the fit.
    """
    design.require_data()
    recipe, fitted = with_borrowers(design, like, data).recipe, design.raw
    if recipe.layout is None or fitted.available is None:
        raise SpecificationError("Counterfactual data are for models of choice among alternatives.")
    if recipe.instruments:  # Each case keeps its fitted residual, so no instrument is read.
        recipe = replace(recipe, instruments=None, averaged={})
    if recipe.formula is None:
        rows = _match(fitted.source, Source.of_arrays({"exog": data, "avail": avail}))
        assert isinstance(recipe.layout, Packed)
        added = np.ones((len(design), len(recipe.layout.lenders)), bool)
        offered = np.c_[fitted.available.T, added] if avail is None else np.asarray(avail)[rows]
        source = Source(None, design.index, np.arange(len(design)))
        new = recipe.layout.unpack(source, np.asarray(data)[rows], offered, None)
    else:
        new = read_regressors(recipe, data, None, avail, forecast=True)
        rows = _match(fitted.source, new.source)
        _check_same_w(design, new.source, rows)
        new = _reordered(new, rows)
    new = replace(new, source=fitted.source, keywords=fitted.keywords)
    result = complete_rows(design, replace(recipe, w=None), new)
    if not result.complete.all():
        lacking = listing(dict(new.missing())) or "the value of a term"
        cases = design.index[~result.complete]
        raise DataError(
            f"The new data lack {lacking} in {count(len(cases), 'case')} ({listing(cases)})."
        )
    for label, own in zip(
        like or (), np.asarray(new.available)[len(fitted.available) :], strict=True
    ):
        if not own.any():
            raise DataError(f"like= names {label!r}, but no case in the new data has it.")
    raw = replace(result.design.raw, w=fitted.w)
    changed = replace(result.design, w=design.w, columns=design.columns, recipe=recipe, raw=raw)
    if design.first_stage:
        regressors = changed.regressors.holding(design.regressors)
        changed = replace(design, regressors=regressors, raw=raw, outcomes=())
    return Counterfactual(changed, outside_range(design, changed))


def _match(fitted: Source, new: Source) -> np.ndarray:
    """Return the position of each fitted case among the new ones."""
    if fitted.given_cases is None:
        labels = new.index if new.labelled else None
        rows = fitted.locate(len(new.index), labels, "the new data")
        rows, given = np.arange(len(new.index)) if rows is None else rows, fitted.given
    else:
        rows, given = new.index.get_indexer(fitted.index), fitted.given_cases
        if (rows < 0).any():
            absent = fitted.index[rows < 0]
            raise DataError(f"The new data lack {count(len(absent), 'case')}: {listing(absent)}.")
    if fitted.labelled and new.labelled and len(new.index) > len(rows):
        strangers = new.index[~new.index.isin(given)]
        if len(strangers):
            raise DataError(
                f"The new data have {count(len(strangers), 'case')} that the model's did not "
                f"({listing(strangers)}). A counterfactual changes what the same cases face."
            )
    return rows


def _check_same_w(design: Design, source: Source, rows: np.ndarray) -> None:
    for name, fitted in design.raw.w.items():
        if name in source.names:
            new = source.fetch(name, name).take(rows)
            if new.missing is not None:
                differs = new.missing
            elif fitted.kind == "date":
                differs = (new.series() != fitted.series()).to_numpy()
            else:
                differs = ~np.isclose(new.like(fitted).values, fitted.values, rtol=1e-6, atol=0)
            if differs.any():
                raise DataError(
                    f"{name!r} differs from the model's data in {count(differs.sum(), 'case')} "
                    f"({listing(design.index[differs])}). A counterfactual may change attributes "
                    "and availability, but not the cases or their characteristics."
                )


def _reordered(raw: RawData, rows: np.ndarray) -> RawData:
    """Return the attributes and availability of these cases, in this order."""
    assert raw.available is not None
    available = np.ascontiguousarray(raw.available[:, rows])
    cells = raw.spread(np.arange(raw.n_cells))[:, rows][available]
    t = {name: column.take(cells) for name, column in raw.t.items()}
    source = Source(None, pd.RangeIndex(len(rows)), np.arange(len(rows)))
    return RawData(source, t, {}, {}, {}, available, {k: v[rows] for k, v in raw.gaps.items()})
