"""Other data, on the terms that were fitted."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smdml.design import arrays
from smdml.design.assembly import keyword_values
from smdml.design.columns import Column
from smdml.design.design import Design, Recipe
from smdml.design.layouts import Long, Packed
from smdml.design.matrices import Values, right_sides, undefined
from smdml.design.sample import Sample
from smdml.design.source import Source
from smdml.design.terms import Terms
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, SpecificationError


@dataclass(frozen=True, eq=False)
class NewData:
    """New rows, of which ``design`` holds the complete ones (perhaps none).

    Attributes
    ----------
    design : Design
        It has no response.
    index : Index
        The labels of all the new rows; on long data, of the cases.
    complete : ndarray of bool
        Which of them are in the design.
    """

    design: Design
    index: pd.Index
    complete: np.ndarray

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Return values for the complete rows, (..., m), on all rows, with NaN in the others."""
        full = np.full((*values.shape[:-1], len(self.complete)), np.nan)
        full[..., self.complete] = values
        return full


class Counterfactual(NamedTuple):
    """The fitted cases, in their order and with their W and weights, facing other alternatives.

    ``outside`` gives, for each attribute that leaves the range seen in the fit for some
    alternative, the share of cases in which it does.
    """

    design: Design
    outside: dict[str, float]


def new_design(
    design: Design,
    data: Any,
    w: Any = None,
    *,
    avail: Any = None,
    columns: Mapping[str, Any] | None = None,
    needs: Collection[str] = ("offset", "exposure", "left", "right"),
) -> NewData:
    """Put new rows on the fitted terms, for prediction.

    Parameters
    ----------
    data : DataFrame or array
        A frame like the formula's; for a model built from arrays, its ``exog``.
    w, avail : array
        For a model built from arrays, its W and (packed) availability.
    columns : mapping
        Row-aligned keywords for the new rows, in place of those of the fit.
    needs : names
        The keywords of the fit that this prediction uses. New data must supply them.
    """
    recipe = design.recipe
    sample = _read_t(recipe, data, w, avail)
    given = {key: what for key, what in (columns or {}).items() if what is not None}
    for key, origin in recipe.keywords.items():
        if key in needs and given.setdefault(key, origin) is None:
            raise DataError(f"The model was given {key} as an array: pass {key}= for the new rows.")
    keywords = {key: sample.source.fetch(what, key) for key, what in given.items()}
    characteristics = _read_w(recipe, sample.source, data if w is None else w, w is not None)
    return _complete_rows(design, recipe, replace(sample, w=characteristics, keywords=keywords))


def new_w(design: Design, data: Any) -> NewData:
    """Put new rows' characteristics on the fitted terms; only ``.design.w`` has content.

    Long data give a row a case, if they have the case column. Without W any rows will do.
    """
    recipe, layout = design.recipe, design.recipe.layout
    if recipe.formula is None:
        data = _as_rows(data, recipe.w.variables if recipe.w else ())
        source = Source.of_arrays({"w": data})
    else:
        source = Source.of_frame(data)
        if isinstance(layout, Long) and layout.case in source.names:
            source = layout.cases(source)
            if layout.avail in source.names:
                source = source.take_rows(source.read(layout.avail, "avail").binary() != 0)
    sample = Sample(source, {}, _read_w(recipe, source, data, True), {}, {})
    return _complete_rows(design, replace(recipe, t=Terms((), ()), extra={}, layout=None), sample)


def counterfactual(design: Design, data: Any, avail: Any = None) -> Counterfactual:
    """Match choice data with other attributes or availability to the fitted cases.

    The cases may come in any order, and may include those that the fit left out. For a model
    built from packed arrays, ``avail`` defaults to that of the fit.
    """
    design.require_data()
    recipe, fitted = design.recipe, design.sample
    if recipe.layout is None or fitted.available is None:
        raise SpecificationError("Counterfactual data are for models of choice among alternatives.")
    if recipe.formula is None:
        rows = _match(fitted.source, Source.of_arrays({"exog": data, "avail": avail}))
        assert isinstance(recipe.layout, Packed)
        offered = fitted.available.T if avail is None else np.asarray(avail)[rows]
        source = Source(None, design.index, np.arange(len(design)))
        new = recipe.layout.unpack(source, np.asarray(data)[rows], offered, None)
    else:
        new = _read_t(recipe, data, None, avail)
        rows = _match(fitted.source, new.source)
        _check_same_w(design, new.source, rows)
        new = _reordered(new, rows)
    result = _complete_rows(design, replace(recipe, w=None), replace(new, source=fitted.source))
    if not result.complete.all():
        lacking = listing(dict(new.missing())) or "the value of a term"
        cases = design.index[~result.complete]
        raise DataError(
            f"The new data lack {lacking} in {count(len(cases), 'case')} ({listing(cases)})."
        )
    sample = replace(result.design.sample, w=fitted.w, keywords=fitted.keywords)
    changed = replace(
        result.design, w=design.w, columns=design.columns, recipe=recipe, sample=sample
    )
    return Counterfactual(changed, _outside(fitted, sample))


def _read_t(recipe: Recipe, data: Any, w: Any, avail: Any) -> Sample:
    layout = recipe.layout
    if recipe.formula is not None:
        if w is not None or avail is not None:
            raise SpecificationError("A formula's model reads W and availability from the frame.")
        source = Source.of_frame(data)
        if layout is not None:
            return layout.read(source, recipe.variables, None)
        return Sample(
            source, {name: source.read(name, name) for name in recipe.variables}, {}, {}, {}
        )
    if not isinstance(layout, Packed):
        data = _as_rows(data, recipe.variables)
    w = None if w is None or recipe.w is None else _as_rows(w, recipe.w.variables)
    source = Source.of_arrays({"exog": data, "w": w, "avail": avail})
    if isinstance(layout, Packed):
        return layout.unpack(source, data, avail, None)
    return Sample(source, _read_array(recipe, source, data, recipe.variables, "exog"), {}, {}, {})


def _read_w(recipe: Recipe, source: Source, data: Any, is_w: bool) -> dict[str, Column]:
    """Read W from a frame with its columns or, if ``is_w``, from any array."""
    if recipe.w is None:
        return {}
    names = recipe.w.variables
    if recipe.formula is not None:
        return {name: source.fetch(name, name) for name in names}
    if not is_w and not set(names) <= set(getattr(data, "columns", ())):
        raise DataError("The parameters depend on W: pass w= for the new rows.")
    return _read_array(recipe, source, _as_rows(data, names), names, "w")


def _as_rows(data: Any, names: Collection[str]) -> Any:
    """Read a vector as one row, unless the model has one column."""
    if np.ndim(data) != 1 or len(names) < 2:
        return data
    return data.to_frame().T if isinstance(data, pd.Series) else np.asarray(data)[None]


def _read_array(
    recipe: Recipe, source: Source, data: Any, names: tuple[str, ...], role: str
) -> dict[str, Column]:
    """Read columns by name if the fit's had names and these do, and otherwise by position."""
    if isinstance(data, pd.DataFrame):
        data = data.rename(columns=str)
        absent = [name for name in names if name not in data.columns]
        if not absent:
            return arrays.read(source, data[list(names)], names, role)
        if role in recipe.named:
            raise DataError(f"The new {role} has no column {listing(absent)}.")
    return arrays.read(source, np.asarray(data), names, role)


def _complete_rows(design: Design, recipe: Recipe, sample: Sample) -> NewData:
    index, complete = sample.source.index, _without(sample.missing(), len(sample))
    sample = sample.take(complete)
    sample = replace(
        sample,
        t={name: column.like(design.sample.t[name]) for name, column in sample.t.items()},
        w={name: column.like(design.sample.w[name]) for name, column in sample.w.items()},
    )
    values, gaps = _evaluate(recipe, sample)
    if gaps:
        defined = _without(gaps, len(sample))
        complete[complete] = defined
        sample = sample.take(defined)
        values, _ = _evaluate(recipe, sample)
    w = None if recipe.w is None else recipe.w.build(values.pop(), len(sample))
    regressors, extra = right_sides(recipe, sample, values)
    new = Design(regressors, extra, w, (), keyword_values(sample), recipe, sample)
    return NewData(new, index, complete)


def _without(gaps: Iterable[tuple[str, np.ndarray]], n: int) -> np.ndarray:
    return ~np.any([np.zeros(n, dtype=bool), *(cases for _, cases in gaps)], axis=0)


def _evaluate(recipe: Recipe, sample: Sample) -> tuple[list[Values], list[tuple[str, np.ndarray]]]:
    """Return each side's values, W's last, and the cases in which a factor has none."""
    sides = [recipe.t, *recipe.extra.values()]
    for side in [*sides, recipe.w] if recipe.w else sides:
        for factor in side.factors:
            factor.require_rowwise()
    values: list[Values] = [side.evaluate(sample.t, sample.n_cells) for side in sides]
    gaps = [
        (name, sample.any_cell(cells))
        for side, own in zip(sides, values, strict=True)
        for name, cells in undefined(side, own)
    ]
    if recipe.w is not None:
        values.append(recipe.w.evaluate(sample.w, len(sample)))
        gaps += undefined(recipe.w, values[-1])
    return values, gaps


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
    for name, fitted in design.sample.w.items():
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


def _reordered(sample: Sample, rows: np.ndarray) -> Sample:
    """Return the attributes and availability of these cases, in this order."""
    assert sample.available is not None
    available = np.ascontiguousarray(sample.available[:, rows])
    cells = sample.spread(np.arange(sample.n_cells))[:, rows][available]
    t = {name: column.take(cells) for name, column in sample.t.items()}
    source = Source(None, pd.RangeIndex(len(rows)), np.arange(len(rows)))
    return Sample(source, t, {}, {}, {}, available, {k: v[rows] for k, v in sample.gaps.items()})


def _outside(fitted: Sample, new: Sample) -> dict[str, float]:
    shares = {}
    for name, column in fitted.t.items():
        if column.kind == "number":
            seen = fitted.spread(column.numbers(), np.nan)
            now = new.spread(new.t[name].numbers(), np.nan)
            low, high = np.fmin.reduce(seen, axis=1), np.fmax.reduce(seen, axis=1)
            shares[name] = float(((now < low[:, None]) | (now > high[:, None])).any(axis=0).mean())
    return {name: share for name, share in shares.items() if share > 0}
