"""Other data, on the terms that were fitted."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from smdml.design import arrays
from smdml.design.assembly import input_values
from smdml.design.columns import ArrayLike, Column
from smdml.design.design import Design, Recipe
from smdml.design.inputs import MUNDLAK, Inputs
from smdml.design.layouts import Long, Packed
from smdml.design.lending import check_strangers
from smdml.design.matrices import Values, right_sides, undefined
from smdml.design.means import with_means_of
from smdml.design.raw import RawData
from smdml.design.source import Source
from smdml.design.stages import staged
from smdml.design.terms import Terms
from smdml.design.wording import listing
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


def new_design(
    design: Design,
    data: ArrayLike,
    w: ArrayLike | None = None,
    *,
    avail: ArrayLike | None = None,
    inputs: Inputs | None = None,
    labels: Collection[str] = (),
    instruments: ArrayLike | None = None,
) -> NewData:
    """Put new rows on the fitted terms, for prediction.

    Parameters
    ----------
    data : DataFrame or array
        A frame like the formula's; for a model built from arrays, its ``exog``.
    w, avail : array
        For a model built from arrays, its W and (packed) availability.
    inputs : mapping
        Row inputs for the new rows. Others that predictions need are read as the fit read them.
    labels : names
        Further inputs to read, which say what unit a row belongs to.
    instruments : array
        For a model built from arrays, the new rows' instruments.
    """
    recipe = design.recipe
    if recipe.instruments and not recipe.instruments.predicts:
        recipe = replace(recipe, instruments=None)
    raw = read_regressors(recipe, data, w, avail)
    raw = replace(raw, t=raw.t | _read_instruments(recipe, raw.source, instruments, avail))
    given = {own: what for own, what in (inputs or {}).items() if what is not None}
    for key, origin in recipe.keywords.items():
        needed = recipe.inputs[key].predicts or key in (MUNDLAK.name, *labels)
        if needed and given.setdefault(recipe.inputs[key], origin) is None:
            raise DataError(f"The model was given {key} as an array: pass {key}= for the new rows.")
    for own, what in given.items():
        if isinstance(what, str) and what not in raw.source.names:
            raise DataError(f"The new data have no column {what!r}: add it, or pass {own.name}=.")
    keywords = {own.name: raw.source.fetch(what, own.name) for own, what in given.items()}
    recipe = replace(recipe, inputs=recipe.inputs | {own.name: own for own in given})
    characteristics = _read_w(recipe, raw.source, data if w is None else w, w is not None)
    return complete_rows(design, recipe, replace(raw, w=characteristics, keywords=keywords))


def new_w(design: Design, data: ArrayLike) -> NewData:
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
    keywords, averaged = {}, {}
    if recipe.averaged.get("|"):
        if not isinstance(unit := recipe.keywords[MUNDLAK.name], str):
            raise DataError(
                "W holds each unit's means, so new rows need mundlak= as a column name."
            )
        keywords[MUNDLAK.name] = source.fetch(unit, unit)
        averaged = {"": (), "|": recipe.averaged["|"]}
    raw = RawData(source, {}, _read_w(recipe, source, data, True), {}, keywords)
    recipe = replace(recipe, t=Terms((), ()), extra={}, layout=None, averaged=averaged)
    return complete_rows(design, replace(recipe, instruments=None), raw)


def read_regressors(
    recipe: Recipe,
    data: ArrayLike,
    w: ArrayLike | None,
    avail: ArrayLike | None,
    forecast: bool = False,
) -> RawData:
    """Read the variables of the right-hand sides, in the layout that was fitted."""
    layout = recipe.layout
    if recipe.formula is not None:
        if w is not None or avail is not None:
            raise SpecificationError("A formula's model reads W and availability from the frame.")
        source = Source.of_frame(data)
        _require_instruments(recipe, source)
        if layout is not None:
            check_strangers(recipe, source.names, forecast)
            return layout.read(source, recipe.read, None)
        return RawData(source, {name: source.read(name, name) for name in recipe.read}, {}, {}, {})
    if not isinstance(layout, Packed):
        data = _as_rows(data, recipe.variables)
    w = None if w is None or recipe.w is None else _as_rows(w, recipe.w.variables)
    source = Source.of_arrays({"exog": data, "w": w, "avail": avail})
    if isinstance(layout, Packed):
        return layout.unpack(source, data, avail, None)
    return RawData(source, _read_array(recipe, source, data, recipe.variables, "exog"), {}, {}, {})


def _require_instruments(recipe: Recipe, source: Source) -> None:
    known = {*recipe.variables, *source.names, *getattr(recipe.layout, "varying", ())}
    if absent := [name for name in recipe.read if name not in known]:
        raise DataError(
            f"The new data have no column {listing(absent)}. New rows need their instruments, "
            "since their first-stage residual enters the prediction."
        )


def _read_instruments(
    recipe: Recipe, source: Source, given: ArrayLike | None, avail: ArrayLike | None
) -> dict[str, Column]:
    """Read the instruments of a model built from arrays."""
    if recipe.formula is not None and given is not None:
        raise SpecificationError("A formula's model reads its instruments from the frame.")
    if recipe.formula is not None or recipe.instruments is None:
        return {}
    if given is None:
        raise DataError("New rows need their first-stage residual: pass instruments= for them.")
    names = recipe.instruments.excluded
    if isinstance(recipe.layout, Packed):
        return replace(recipe.layout, attributes=names).unpack(source, given, avail, None).t
    return _read_array(recipe, source, _as_rows(given, names), names, "instruments")


def _read_w(recipe: Recipe, source: Source, data: ArrayLike, is_w: bool) -> dict[str, Column]:
    """Read W from a frame with its columns or, if ``is_w``, from any array."""
    if recipe.w is None:
        return {}
    names = recipe.w.variables
    if recipe.formula is not None:
        return {name: source.fetch(name, name) for name in names}
    if not is_w and not set(names) <= set(getattr(data, "columns", ())):
        raise DataError("The parameters depend on W: pass w= for the new rows.")
    return _read_array(recipe, source, _as_rows(data, names), names, "w")


def _as_rows(data: ArrayLike, names: Collection[str]) -> ArrayLike:
    """Read a vector as one row, unless the model has one column."""
    if np.ndim(data) != 1 or len(names) < 2:
        return data
    return data.to_frame().T if isinstance(data, pd.Series) else np.asarray(data)[None]


def _read_array(
    recipe: Recipe, source: Source, data: ArrayLike, names: tuple[str, ...], role: str
) -> dict[str, Column]:
    """Read columns by name if the fit's had names and these do, and otherwise by position."""
    if isinstance(data, pd.DataFrame):
        data = data.rename(columns=str)
        absent = [name for name in names if name not in data.columns]
        if not absent:
            return arrays.read(source, data[list(names)], names, role)
        if role in recipe.named:
            raise DataError(f"The new {role} has no column {listing(absent)}.")
    if role == "exog" and len(names) != arrays.width(data) == len(recipe.t.variables):
        raise DataError(
            f"New rows need the regressors of both equations side by side: {listing(names, 20)}."
        )
    return arrays.read(source, np.asarray(data), names, role)


def complete_rows(design: Design, recipe: Recipe, raw: RawData) -> NewData:
    """Build the terms of the `recipe` on the rows that lack nothing, as the `design` read them."""
    index, complete = raw.source.index, _without(raw.missing(), len(raw))
    raw = raw.take(complete)
    raw = replace(
        raw,
        t={name: column.like(design.raw.t[name]) for name, column in raw.t.items()},
        w={name: column.like(design.raw.w[name]) for name, column in raw.w.items()},
    )
    values, gaps = _evaluate(recipe, raw)
    if gaps:
        defined = _without(gaps, len(raw))
        complete[complete] = defined
        raw = raw.take(defined)
        values, _ = _evaluate(recipe, raw)
    w = None if recipe.w is None else recipe.w.build(values.pop(), len(raw))
    excluded = values.pop() if recipe.instruments else None
    regressors, extra = right_sides(recipe, raw, values)
    new = Design(regressors, extra, w, (), input_values(recipe, raw), recipe, raw)
    with_means = partial(with_means_of, fitted=design)
    new = with_means(new) if excluded is None else staged(new, excluded, with_means)
    return NewData(new, index, complete)


def _without(gaps: Iterable[tuple[str, np.ndarray]], n: int) -> np.ndarray:
    return ~np.any([np.zeros(n, dtype=bool), *(cases for _, cases in gaps)], axis=0)


def _evaluate(recipe: Recipe, raw: RawData) -> tuple[list[Values], list[tuple[str, np.ndarray]]]:
    """Return each side's values, W's last, and the cases in which a factor has none."""
    sides = recipe.sides
    for side in [*sides, recipe.w] if recipe.w else sides:
        for factor in side.factors:
            factor.require_rowwise()
    values: list[Values] = [side.evaluate(raw.t, raw.n_cells) for side in sides]
    gaps = [
        (name, raw.any_cell(cells))
        for side, own in zip(sides, values, strict=True)
        for name, cells in undefined(side, own)
    ]
    if recipe.w is not None:
        values.append(recipe.w.evaluate(raw.w, len(raw)))
        gaps += undefined(recipe.w, values[-1])
    return values, gaps


def outside_range(fitted: Design, new: Design) -> dict[str, float]:
    """Return the share of `new` cases in which each numeric regressor leaves the `fitted` range.

    An alternative's range is its own, or that of the one that it borrows from.
    """
    shares, owners = {}, new.recipe.layout.owners if new.recipe.layout else [0]
    for name, column in fitted.raw.t.items():
        if column.kind == "number" and len(fitted) and name in new.raw.t:
            seen = np.atleast_2d(fitted.raw.spread(column.numbers(), np.nan))[owners]
            now = np.atleast_2d(new.raw.spread(new.raw.t[name].numbers(), np.nan))
            low, high = np.fmin.reduce(seen, axis=1), np.fmax.reduce(seen, axis=1)
            shares[name] = float(((now < low[:, None]) | (now > high[:, None])).any(axis=0).mean())
    return {name: share for name, share in shares.items() if share > 0}
