"""Drop incomplete rows, fit the terms on the rest, and check the result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from smdml.design.columns import Column
from smdml.design.design import Design, Recipe
from smdml.design.matrices import Values, check_finite, is_by_alt, right_sides, undefined
from smdml.design.sample import Dropped, Sample
from smdml.design.terms import Terms
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, SpecificationError

Gaps = Iterable[tuple[str, np.ndarray]]  # Names, each with the cases that lack it.


def assemble(recipe: Recipe, sample: Sample, dropped: Dropped | None = None) -> Design:
    """Return the design of the sample's complete rows, adding the others to ``dropped``."""
    if recipe.missing not in ("drop", "raise", "none"):
        raise SpecificationError(f"missing={recipe.missing!r} must be 'drop', 'raise' or 'none'.")
    # Rows go before any term sees them: center() spreads a NaN, and a comparison hides it.
    gaps = sample.missing(y=not recipe.interval)
    sample, dropped = _drop(recipe, sample, dropped or Dropped(), gaps)
    sample, dropped = _drop_weightless(sample, dropped)
    fitted, outcomes, values, made = _fit(recipe, sample)
    if made:  # Terms make gaps of their own, as np.log(-1) does.
        sample, dropped = _drop(recipe, sample, dropped, made)
        fitted, outcomes, values, made = _fit(recipe, sample)
    if made:
        raise DataError(
            f"{made[0][0]} leaves gaps whichever rows are used. Make it a column first."
        )
    w = None
    if fitted.w is not None:
        terms, w = _characteristics(fitted.w, values.pop(), len(sample))
        fitted = replace(fitted, w=terms)
    if fitted.layout is not None:
        shared = tuple(_shared(fitted.t, values[0], sample))
        fitted = replace(fitted, layout=replace(fitted.layout, shared=shared))
    sample = replace(sample, t=_trimmed(sample.t), w=_trimmed(sample.w), gaps={})
    regressors, extra = right_sides(fitted, sample, values)
    return Design(regressors, extra, w, outcomes, keyword_values(sample), fitted, sample, dropped)


def keyword_values(sample: Sample) -> dict[str, np.ndarray]:
    """Return the row-aligned keywords as numbers, each checked against its meaning."""
    return {key: _keyword(key, column) for key, column in sample.keywords.items()}


def _keyword(key: str, column: Column) -> np.ndarray:
    values = column.binary() if key == "event" else column.numbers()
    if key not in ("left", "right"):
        check_finite(column.name, values)
    rules = []
    if key in ("weights", "freq_weights"):
        rules.append((values < 0, "negative", "A weight cannot be."))
    if key == "freq_weights":
        remedy = "Frequencies count rows; for sampling weights use weights=."
        rules.append((values != np.round(values), "not an integer", remedy))
    if key == "exposure":
        rules.append((values <= 0, "zero or negative", "It must be positive: drop those rows."))
    for broken, problem, remedy in rules:
        if broken.any():
            name = key if column.name == key else f"{key}={column.name!r}"
            raise DataError(f"{name} is {problem} in {count(broken.sum())}. {remedy}")
    return values


def _drop(recipe: Recipe, sample: Sample, dropped: Dropped, gaps: Gaps) -> tuple[Sample, Dropped]:
    if not len(sample):
        raise DataError("There are no rows to fit: the data or the subset is empty.")
    lacking: dict[str, np.ndarray] = {}
    for name, cases in gaps:
        lacking[name] = lacking.get(name, False) | cases
    if not lacking:
        return sample, dropped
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
    return sample.take(keep), replace(dropped, total=total, by_variable=totals)


def _drop_weightless(sample: Sample, dropped: Dropped) -> tuple[Sample, Dropped]:
    for key in ("weights", "freq_weights"):
        if key in sample.keywords:
            keep = _keyword(key, sample.keywords[key]) > 0
            if not keep.any():
                raise DataError(f"The weights, {sample.keywords[key].name!r}, are all zero.")
            sample = sample.take(keep)
            dropped = replace(dropped, zero_weight=dropped.zero_weight + int((~keep).sum()))
    return sample, dropped


def _fit(
    recipe: Recipe, sample: Sample
) -> tuple[Recipe, tuple[Column, ...], list[Values], list[tuple[str, np.ndarray]]]:
    """Return the fitted recipe, the response, each side's values (W's last), and their gaps."""
    counts = cell_counts = None
    if "freq_weights" in sample.keywords:
        counts = sample.keywords["freq_weights"].numbers()
        cell_counts = counts[sample.case_of_cell]
    outcomes = tuple(factor.observe(sample.y, counts) for factor in recipe.outcomes)
    gaps = list(_response_gaps(recipe, sample, outcomes))
    sides, values = [], list[Values]()
    for side in (recipe.t, *recipe.extra.values()):
        terms, own = side.fit(sample.t, sample.n_cells, cell_counts)
        gaps += [(name, sample.any_cell(cells)) for name, cells in undefined(terms, own)]
        sides.append(terms)
        values.append(own)
        terms.require_levels()
    w = None
    if recipe.w is not None:
        w, own = recipe.w.fit(sample.w, len(sample), counts)
        gaps += undefined(w, own)
        values.append(own)
    extra = dict(zip(recipe.extra, sides[1:], strict=True))
    return replace(recipe, t=sides[0], w=w, extra=extra), outcomes, values, gaps


def _response_gaps(recipe: Recipe, sample: Sample, outcomes: tuple[Column, ...]) -> Gaps:
    if not recipe.interval:
        for y in outcomes:
            check_finite(y.name, y.present())
        return [(y.name, y.missing) for y in outcomes if y.missing is not None]
    ends = [end.numbers() for end in outcomes]
    for factor, end in zip(recipe.outcomes, ends, strict=True):
        given = [sample.y[name].series().notna().to_numpy() for name in factor.variables]
        finite = [~np.isinf(sample.y[name].values) for name in factor.variables]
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


def _shared(terms: Terms, values: Values, sample: Sample) -> Iterator[str]:
    """Yield the ``by_alt`` columns that are the same for all alternatives of each case."""
    for block in terms.blocks:
        if is_by_alt(terms, block):
            columns = zip(block.names, block.build(values, sample.n_cells), strict=True)
            yield from (name for name, column in columns if sample.is_shared(column))


def _trimmed(columns: Mapping[str, Column]) -> dict[str, Column]:
    return {name: column.trimmed() for name, column in columns.items()}
