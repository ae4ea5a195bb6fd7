"""Drop incomplete rows, fit the terms on the rest, and check the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from smdml.design.brackets import only_excluded
from smdml.design.columns import Column
from smdml.design.design import Design, Recipe
from smdml.design.inputs import FREQ_WEIGHTS, WEIGHTS, check_finite
from smdml.design.matrices import Values, is_by_alt, right_sides, undefined
from smdml.design.means import with_means
from smdml.design.raw import Dropped, RawData
from smdml.design.selection import with_unselected_rows
from smdml.design.stages import staged
from smdml.design.terms import Terms
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, SpecificationError

Gaps = Iterable[tuple[str, np.ndarray]]  # Names, each with the cases that lack it.


def assemble(recipe: Recipe, raw: RawData, dropped: Dropped | None = None) -> Design:
    """Return the design of the complete rows, adding the others to ``dropped``."""
    if recipe.missing not in ("drop", "raise", "none"):
        raise SpecificationError(f"missing={recipe.missing!r} must be 'drop', 'raise' or 'none'.")
    if recipe.absorbed:
        # The effects take the intercept's place. With W it stays, as the controls' function g(W).
        t = recipe.t.without_intercept()
        t = (
            t
            if recipe.w is None
            else replace(t, products=((), *t.products), implied_intercept=False)
        )
        recipe = replace(recipe, t=t)
    recipe, raw = with_unselected_rows(recipe, raw)
    # Rows go before any term sees them: center() spreads a NaN, and a comparison hides it.
    gaps = raw.missing(y=not recipe.interval)
    raw, dropped = _drop(recipe, raw, dropped or Dropped(), gaps)
    raw, dropped = _drop_weightless(raw, dropped)
    raw = replace(raw, t=_each(Column.merged, raw.t), w=_each(Column.merged, raw.w))
    fitted, outcomes, values, made = _fit(recipe, raw)
    if made:  # Terms make gaps of their own, as np.log(-1) does.
        raw, dropped = _drop(recipe, raw, dropped, made)
        fitted, outcomes, values, made = _fit(recipe, raw)
    if made:
        raise DataError(
            f"{made[0][0]} leaves gaps whichever rows are used. Make it a column first."
        )
    w = None
    if fitted.w is not None:
        terms, w = _characteristics(fitted.w, values.pop(), len(raw))
        fitted = replace(fitted, w=terms)
    if fitted.layout is not None:
        pairs = zip(fitted.sides, values, strict=True)
        shared = tuple(name for side, own in pairs for name in _shared(side, own, raw))
        fitted = replace(fitted, layout=replace(fitted.layout, shared=shared))
    raw = replace(raw, t=_each(Column.trimmed, raw.t), w=_each(Column.trimmed, raw.w), gaps={})
    excluded = values.pop() if fitted.instruments else None
    regressors, extra = right_sides(fitted, raw, values)
    columns, fitted = input_values(recipe, raw), replace(fitted, averaged={})
    design = Design(regressors, extra, w, outcomes, columns, fitted, raw, dropped)
    return with_means(design) if excluded is None else staged(design, excluded, with_means)


def input_values(recipe: Recipe, raw: RawData) -> dict[str, np.ndarray]:
    """Return the row inputs that were given, as numbers."""
    return {key: recipe.inputs[key].values(column) for key, column in raw.keywords.items()}


def _drop(recipe: Recipe, raw: RawData, dropped: Dropped, gaps: Gaps) -> tuple[RawData, Dropped]:
    if not len(raw):
        raise DataError("There are no rows to fit: the data or the subset is empty.")
    lacking: dict[str, np.ndarray] = {}
    for name, cases in gaps:
        lacking[name] = lacking.get(name, False) | cases
    if not lacking:
        return raw, dropped
    counts = {name: int(cases.sum()) for name, cases in lacking.items()}
    unit = "row" if recipe.layout is None else "case"
    report = ", ".join(f"{name!r} in {count(number, unit)}" for name, number in counts.items())
    if recipe.missing != "drop":
        raise DataError(f"Values are missing (NaN): {report}. To drop them, pass missing='drop'.")
    keep = ~np.any(list(lacking.values()), axis=0)
    if not keep.any():
        raise DataError(f"No {unit} is complete. Values are missing: {report}.")
    totals = dropped.by_variable | {k: dropped.by_variable.get(k, 0) + v for k, v in counts.items()}
    total = dropped.total + int((~keep).sum())
    return raw.take(keep), replace(dropped, total=total, by_variable=totals)


def _drop_weightless(raw: RawData, dropped: Dropped) -> tuple[RawData, Dropped]:
    for weights in (WEIGHTS, FREQ_WEIGHTS):
        if (column := raw.keywords.get(weights.name)) is not None:
            keep = weights.values(column) > 0
            if not keep.any():
                raise DataError(f"The weights, {column.name!r}, are all zero.")
            raw = raw.take(keep)
            dropped = replace(dropped, zero_weight=dropped.zero_weight + int((~keep).sum()))
    return raw, dropped


def _fit(
    recipe: Recipe, raw: RawData
) -> tuple[Recipe, tuple[Column, ...], list[Values], list[tuple[str, np.ndarray]]]:
    """Return the fitted recipe, the response, each side's values (W's last), and their gaps."""
    counts = cell_counts = None
    if "freq_weights" in raw.keywords:
        counts = raw.keywords["freq_weights"].numbers()
        cell_counts = counts[raw.case_of_cell]
    outcomes = tuple(factor.observe(raw.y, counts) for factor in recipe.outcomes)
    gaps = list(_response_gaps(recipe, raw, outcomes))
    sides, values = [], list[Values]()
    is_shared = None if recipe.layout is None else raw.is_shared
    for side in recipe.sides:
        terms, own = side.fit(raw.t, raw.n_cells, cell_counts, is_shared)
        gaps += [(name, raw.any_cell(cells)) for name, cells in undefined(terms, own)]
        sides.append(terms)
        values.append(own)
        terms.require_levels()
    w = None
    if recipe.w is not None:
        w, own = recipe.w.fit(raw.w, len(raw), counts)
        gaps += undefined(w, own)
        values.append(own)
    if recipe.instruments:
        recipe = replace(recipe, instruments=only_excluded(recipe.instruments, sides.pop()))
    extra = dict(zip(recipe.extra, sides[1:], strict=True))
    return replace(recipe, t=sides[0], w=w, extra=extra), outcomes, values, gaps


def _response_gaps(recipe: Recipe, raw: RawData, outcomes: tuple[Column, ...]) -> Gaps:
    if not recipe.interval:
        for y in outcomes:
            check_finite(y.name, y.present())
        return [(y.name, y.missing) for y in outcomes if y.missing is not None]
    ends = [end.numbers() for end in outcomes]
    for factor, end in zip(recipe.outcomes, ends, strict=True):
        given = [raw.y[name].series().notna().to_numpy() for name in factor.variables]
        finite = [~np.isinf(raw.y[name].values) for name in factor.variables]
        if (made := np.isnan(end) & np.all(given + finite, axis=0)).any():
            raise DataError(
                f"{factor.name} is undefined in {count(made.sum())}. For an open end, make the "
                "limit itself NaN."
            )
    unbounded = ~np.isfinite(ends[0]) & ~np.isfinite(ends[1])
    return [(" and ".join(end.name for end in outcomes), unbounded)] if unbounded.any() else []


def _characteristics(terms: Terms, values: Values, n: int) -> tuple[Terms, np.ndarray]:
    """Return W without its constant columns, which say nothing about a row."""
    w = terms.build(values, n)
    varies = w.min(axis=1) < w.max(axis=1)
    if not varies.any():
        raise DataError(
            f"No characteristic in W varies ({listing(terms.variables) or 'there is none'}). "
            "For the classical model, leave W out."
        )
    if varies.all():
        return terms, w
    constant = tuple(name for name, keep in zip(terms.names, varies, strict=True) if not keep)
    return replace(terms, omitted=constant), w[varies]


def _shared(terms: Terms, values: Values, raw: RawData) -> Iterator[str]:
    """Yield the ``by_alt`` columns that are the same for all alternatives of each case."""
    for block in terms.blocks:
        if is_by_alt(terms, block):
            columns = zip(block.names, block.build(values, raw.n_cells), strict=True)
            yield from (name for name, column in columns if raw.is_shared(column))


def _each(change: Callable[[Column], Column], columns: Mapping[str, Column]) -> dict[str, Column]:
    return {name: change(column) for name, column in columns.items()}
