"""Columns and formulas that are named after the design is built: groups and projections."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from patsy import EvalEnvironment

from smdml.design.columns import Column, ColumnLike
from smdml.design.design import Design, Regressors
from smdml.design.formulas import Scope
from smdml.design.identification import check_projection, w_determines
from smdml.design.matrices import single_index, undefined
from smdml.design.wording import count
from smdml.exceptions import DataError


class Lookup(NamedTuple):
    """A complete column on the design's rows, and whether it is known to be a function of W."""

    column: Column
    of_w: bool


def lookup(design: Design, what: ColumnLike, name: str = "groups") -> Lookup:
    """Return a column's name, an array or a Series on the design's rows; gaps are an error.

    ``name`` stands in for a name that the values lack.
    """
    column = fetch(design, what, name).complete()
    return Lookup(column, _is_of_w(design, column))


def projection(
    design: Design, formula: str, env: EvalEnvironment | None = None
) -> tuple[Regressors, bool]:
    """Return a right-hand side on the design's rows, and whether it is a function of W."""
    design.require_data()
    raw, n = design.raw, len(design)
    scope = Scope([*raw.source.names, *raw.w, *raw.t], env, len(raw.source.given))
    terms = scope.terms(formula)
    found = {name: lookup(design, scope.borrowed.get(name, name), name) for name in terms.variables}
    terms, values = terms.fit(
        {name: own.column for name, own in found.items()}, n, design.columns.get("freq_weights")
    )
    for name, rows in undefined(terms, values):
        raise DataError(f"{name} is undefined in {count(rows.sum())} of the fit.")
    terms.require_levels()
    regressors = single_index(terms, values, n)
    check_projection(design, terms, regressors)
    return regressors, all(own.of_w for own in found.values())


def attributes(design: Design) -> dict[str, np.ndarray]:
    """Return T's columns and numeric variables by name: (n,), or (J, n) on choice data."""
    design.require_data()
    raw, found = design.raw, {}
    for name, column in raw.t.items():
        if column.levels is None:
            found[name] = raw.spread(column.numbers())
    if design.available is None:
        for side in (design.regressors, *design.extra.values()):
            found |= zip(side.names, side.values[0], strict=True)
    else:
        terms, cells = design.recipe.t, raw.n_cells
        columns = terms.build(terms.evaluate(raw.t, cells), cells)
        found |= zip(terms.names, map(raw.spread, columns), strict=True)
    return found


def fetch(design: Design, what: ColumnLike, name: str) -> Column:
    """Return a column's name, an array or a Series on the design's rows, with any gaps."""
    design.require_data()
    raw = design.raw
    if isinstance(what, str):
        own = raw.y | (raw.t if raw.available is None else {}) | raw.w
        if what in own:
            return own[what]
    elif isinstance(label := getattr(what, "name", None), str):
        name = label
    return raw.source.fetch(what, name)


def _is_of_w(design: Design, column: Column) -> bool:
    """Return whether one variable of W settles the column, as age does ``age > 40``."""
    for name, variable in design.raw.w.items():
        if _is_function(column.values, variable.values) and w_determines(design, name):
            return True
    return False


def _is_function(y: np.ndarray, x: np.ndarray) -> bool:
    """Return whether y is a function of x that the data can show: simple, or seen repeatedly."""
    if np.array_equal(x, y):
        return True
    order = np.argsort(x, kind="stable")
    y, tied = y[order], x[order][1:] == x[order][:-1]
    changes = y[1:] != y[:-1]
    if (changes & tied).any():
        return False
    monotone = (y[1:] >= y[:-1]).all() or (y[1:] <= y[:-1]).all()
    return bool(monotone or tied.mean() > 0.5 or changes.sum() < len(np.unique(y)) < len(y) / 2)
