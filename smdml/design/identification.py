"""Refuse, by name, regressors whose coefficients the data cannot tell apart."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from smdml.design.design import Design, Regressors
from smdml.design.factors import Factor
from smdml.design.terms import Terms
from smdml.design.wording import count, listing
from smdml.exceptions import IdentificationError

# The share of a column's variance that the others must leave. A sum rounded to float32 leaves
# about 1e-15; the cube of the year, beside the year and its square, leaves 1e-11.
_TOLERANCE = 1e-12
_SUSPECT = 1e-8
_GLANCE = 4_000  # Rows that usually suffice to show that all is well.
_MANY = 10  # So many classes, or rows of a class, do not fall into order by chance.
_OWN_INTERCEPT = "the model's own intercept"


class _Side(NamedTuple):
    """A right-hand side, and what its parameters' names begin with."""

    terms: Terms
    regressors: Regressors
    prefix: str = ""


class _Columns(NamedTuple):
    """The free parameters' regressors, (p, m), and the case of each of the m rows."""

    names: list[str]
    values: np.ndarray
    cases: np.ndarray


def check_collinearity(design: Design, fixed: Collection[str] = ()) -> None:
    """Raise `IdentificationError` for a regressor that is constant or collinear.

    On choice data only differences between a case's alternatives count. Parameters named in
    ``fixed`` are not estimated, and take no part.
    """
    for side in _sides(design):
        _check_rank(design, side, fixed)


def check_projection(design: Design, terms: Terms, regressors: Regressors) -> None:
    """Raise for constant or collinear regressors that have one row for each case."""
    by_case = replace(design, raw=replace(design.raw, available=None))
    _check_rank(by_case, _Side(terms, regressors), ())


def check_against_w(design: Design, varying: Collection[str], fixed: Collection[str] = ()) -> None:
    """Raise for a regressor that W determines, or that is another times a function of W.

    The formula shows the cases in which the function is not linear, and the data those in which
    the names differ.

    Parameters
    ----------
    varying : names
        The parameters that vary with W. Any name that is not a regressor's stands for the
        intercept that an ordered model has in its cut points.
    fixed : names
        The parameters that are not estimated.
    """
    if design.w is None:
        return
    _check_outcome(design, design.w)
    for side in _sides(design):
        free = set(varying)
        if side.terms.implied_intercept and design.available is None:
            free |= {_OWN_INTERCEPT} if free - set(side.regressors.names) else set()
        _check_formula(design, side, free, fixed)
        for cases in _looks(design, max(_GLANCE // 2, 10 * len(design.w))):
            parts = _columns(design, side, fixed, cases), design.w, free
            if not (found := _absorbed(*parts) or _monotone(*parts)):
                break
        if found:
            raise _no_coefficient(*found)


def _check_outcome(design: Design, w: np.ndarray) -> None:
    """Refuse a W that holds the outcome, under its own name or as a monotone function of it."""
    outcomes, y = design.recipe.outcomes, design.response.values.astype(float)
    if design.recipe.interval:
        y = np.unique(design.interval()[0], return_inverse=True)[1].astype(float)
    variables = [name for factor in outcomes for name in factor.variables]
    found = variables if design.formula and set(variables) <= set(design.raw.w) else []
    if not found and len(outcomes) == 1 + design.recipe.interval:
        found = [name for name, x in zip(design.w_names, w, strict=True) if _follows(x, y)]
    if found:
        raise IdentificationError(
            f"The outcome {design.response_name!r} is also in W, as {listing(found)}, where it "
            "would explain itself. Keep only characteristics that the outcome does not affect."
        )


def _follows(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether x is y on another scale, perhaps rounded or cut into classes.

    No two rows may be ranked one way by x and the other by y. A dummy with a large effect can pass
    that test too, but it leaves a gap in y between its classes, where a cut leaves none.
    """
    agreement = (x - np.roll(x, len(x) // 2)) * (y - np.roll(y, len(y) // 2))
    if agreement.min() < 0 < agreement.max():  # Nearly every column ends here, without a sort.
        return False
    x = x if (x - x.mean()) @ (y - y.mean()) > 0 else -x
    order = np.lexsort((x, y))
    x_steps, y_rises = np.diff(x[order]), np.diff(y[order]) > 0
    if (x_steps < 0).any():
        return False
    cuts = np.flatnonzero((x_steps > 0) & y_rises) + 1
    if len(cuts) >= _MANY or np.array_equal(x_steps > 0, y_rises):
        return True
    return any(
        0 in (np.ptp(low), np.ptp(high))
        or high[_MANY - 1] - low[-_MANY] < min(low.std(), high.std()) / 2
        for low, high in pairwise(np.split(y[order], cuts))
        if min(len(low), len(high)) >= _MANY
    )


def _check_rank(design: Design, side: _Side, fixed: Collection[str]) -> None:
    rows, size = design.raw.n_cells / len(design), len(side.regressors.names)
    for cases in _looks(design, max(int(max(_GLANCE, 10 * size) / rows), 10)):
        names, values, _ = _columns(design, side, fixed, cases)
        centred = _centred(values)
        gram = centred @ centred.T
        sizes = gram.diagonal()
        if not (found := _dependent(centred, sizes) if _suspect(gram, sizes) else None):
            return
    assert found is not None
    raise IdentificationError(_explain(design, names, values, *found))


def _sides(design: Design) -> Iterator[_Side]:
    yield _Side(design.recipe.t, design.regressors)
    for key, regressors in design.extra.items():
        yield _Side(design.recipe.extra[key], regressors, f"{key}_")


def _looks(design: Design, size: int) -> Iterator[slice]:
    """Yield ever larger samples of cases. Columns independent on one need no further look."""
    while len(design) > 2 * size:
        yield slice(None, None, len(design) // size | 1)
        size *= 8
    yield slice(None)


def _columns(design: Design, side: _Side, fixed: Collection[str], cases: slice) -> _Columns:
    terms, regressors, _ = side
    names, slots = list(regressors.names), regressors.values[..., cases]
    rows = np.arange(len(design))[cases]
    if design.available is None:
        values = slots[0]
        if terms.implied_intercept:
            names, values = [_OWN_INTERCEPT, *names], np.vstack([np.ones(len(rows)), values])
    else:
        values, at = _differences(slots, regressors, design.available[:, cases])
        rows = rows[at]
    free = [name not in fixed for name in names]
    names = [name for name in names if name not in fixed]
    return _Columns(names, values if all(free) else values[free], rows)


def _differences(
    slots: np.ndarray, regressors: Regressors, available: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each alternative's regressors less those of its case's first, and the cases."""
    first = available.argmax(axis=0)
    alt, case = np.nonzero(available & (np.arange(len(available))[:, None] != first))
    values, row = np.zeros((len(regressors.names), len(alt))), np.arange(len(alt))
    for s, positions in enumerate(regressors.positions.T):
        values[positions[alt], row] += slots[alt, s, case]
        values[positions[first[case]], row] -= slots[first[case], s, case]
    return values, case


def _is_constant(values: np.ndarray) -> np.ndarray:
    """Return which rows of (p, m) hold one number, but for rounding."""
    low, high = values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)
    return high - low <= 1e-14 * np.abs(high)


def _centred(values: np.ndarray) -> np.ndarray:
    """Centre the others if a column is constant: the span stays, and year**2 loses no digits."""
    constant = _is_constant(values)
    if not values[constant, :1].any():
        return values
    return values - np.where(constant, 0, values.mean(axis=1))[:, None]


def _suspect(gram: np.ndarray, sizes: np.ndarray) -> bool:
    """Return whether columns may be dependent. A Gram matrix is quick, but too coarse to decide."""
    try:
        return bool((np.linalg.cholesky(gram).diagonal() ** 2 <= _SUSPECT * sizes).any())
    except np.linalg.LinAlgError:
        return True


def _dependent(values: np.ndarray, sizes: np.ndarray) -> tuple[int, list[int]] | None:
    """Return the first of p columns, (p, m), that earlier ones explain, and those; or None."""
    triangle = np.zeros((len(values), len(values)))
    if values.size:
        scaled = values.T / np.sqrt(np.where(sizes > 0, sizes, 1))
        triangle[: len(scaled)] = np.linalg.qr(scaled, mode="r")
    explained = triangle.diagonal() ** 2 <= _TOLERANCE
    if not explained.any():
        return None
    j = int(explained.argmax())
    weights = np.linalg.solve(triangle[:j, :j], triangle[:j, j])
    return j, np.flatnonzero(np.abs(weights) > 1e-5).tolist()


def _explain(design: Design, names: list[str], values: np.ndarray, j: int, by: list[int]) -> str:
    name, constant = names[j], _is_constant(values)
    if design.available is not None and not values[j].any():
        if name.endswith(tuple(f"[{alternative}]" for alternative in design.alternatives)):
            return f"{name!r} has no effect on any choice: it is zero, or never available."
        return (
            f"{name!r} never varies within a case, so it cannot explain which alternative is "
            f"chosen. Write by_alt({name}), interact it with an attribute, or put it after the bar."
        )
    if not values[j].any():
        return f"{name!r} is constant: it is zero in every row used. Leave it out."
    if values.shape[1] < len(names):
        return f"There are too few rows: {len(design)} for {count(len(names), 'coefficient')}."
    others = listing(names[k] for k in by)
    if constant[j] and design.available is None:
        return f"{name!r} is constant, and so collinear with {others}. Leave one of them out."
    return f"{name!r} is collinear with {others}, so their effects cannot be told apart. Drop one."


def _absorbed(columns: _Columns, w: np.ndarray, varying: set[str]) -> tuple[list[str], str] | None:
    """Find regressors, a combination of which is a varying one times a linear function of W."""
    names, values, cases = columns
    w = w[:, cases] - w[:, cases].mean(axis=1, keepdims=True)
    basis = np.vstack([np.ones(len(cases)), w])
    centred = _centred(values)
    gram = centred @ centred.T
    constant = _is_constant(values)
    for j in np.argsort(~constant, kind="stable"):
        if names[j] not in varying or len(names) == 1:
            continue
        rows = np.flatnonzero(values[j])
        span = _orthonormal(basis[:, rows] * values[j, rows])
        if len(rows) < 2 * len(span) + len(names):  # So few rows can be fitted exactly by chance.
            continue
        others = np.delete(np.arange(len(names)), j)
        explained, sizes = centred[:, rows] @ span.T, gram.diagonal()[others]
        if _suspect((gram - explained @ explained.T)[np.ix_(others, others)], sizes):
            left = centred[others]
            left[:, rows] -= explained[others] @ span
            if found := _dependent(left, sizes):
                partners = [k for k in others[found[1]] if not constant[k]]
                return [names[k] for k in (others[found[0]], *partners)], names[j]
    return None


def _monotone(columns: _Columns, w: np.ndarray, varying: set[str]) -> tuple[list[str], str] | None:
    """Find a regressor that only rises, or falls, with a characteristic: a threshold, a log."""
    names, values, cases = columns
    constant = _is_constant(values)
    if not any(names[j] in varying for j in np.flatnonzero(constant)):
        return None
    for x in w[:, cases]:
        order = np.argsort(x)
        steps, tied = np.diff(values[:, order]), np.diff(x[order]) == 0
        follows = ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)) & ~constant
        if (follows := follows & ~steps[:, tied].any(axis=1)).any():
            return [names[follows.argmax()]], _OWN_INTERCEPT
    return None


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """Return orthonormal rows with the same span."""
    lengths = np.linalg.norm(rows, axis=1)
    rows = rows[lengths > 0] / lengths[lengths > 0, None]
    for _ in range(2):  # The second pass removes the rounding errors of the first.
        sizes, directions = np.linalg.eigh(rows @ rows.T)
        kept = sizes > _TOLERANCE
        rows = (directions[:, kept] / np.sqrt(sizes[kept])).T @ rows
    return rows


def _check_formula(design: Design, side: _Side, varying: set[str], fixed: Collection[str]) -> None:
    """Refuse two terms that differ only by factors that W determines, if either varies with W.

    In ``price + price:income | income``, the coefficient of ``price`` can absorb the other term.
    """
    terms, regressors, prefix = side
    if terms.from_array:
        return
    known = {factor.name: _is_known(design, factor) for factor in terms.factors}
    products = [[terms.factors[j] for j in product] for product in terms.products]
    by_term = {prefix + (":".join(f.name for f in p) or "Intercept"): p for p in products}
    rivals: dict[frozenset[str], list[tuple[str, str, bool]]] = {}
    for term, names in ({"": (_OWN_INTERCEPT,)} | regressors.terms).items():
        factors = by_term.get(term, [])
        rest = frozenset(factor.label for factor in factors if not known[factor.name])
        uses_w = any(known[factor.name] for factor in factors)
        rivals.setdefault(rest, []).extend((term, n, uses_w) for n in names if n not in fixed)
    for rest, members in rivals.items():
        suspects = [(term, name) for term, name, uses_w in members if uses_w]
        if suspects and any(name in varying for _, name, _ in members):
            other = next((name for term, name, _ in members if term != suspects[-1][0]), None)
            if other is not None:
                raise _no_coefficient([suspects[-1][1]], other if rest else _OWN_INTERCEPT)


def _is_known(design: Design, factor: Factor) -> bool:
    """Return whether W determines a factor: ``I(age > 40)`` after the bar does not give age."""
    assert design.recipe.w is not None
    same = any(factor.label == own.name for own in design.recipe.w.factors)
    return same or all(w_determines(design, name) for name in factor.variables)


def w_determines(design: Design, variable: str) -> bool:
    """Return whether a factor after the bar is a one-to-one function of this variable."""
    for factor in design.recipe.w.factors if design.recipe.w else ():
        if factor.variables == (variable,):
            if factor.code is None:
                return True
            value = np.atleast_2d(factor.evaluate(design.raw.w, len(design)))
            mixed = np.sqrt(np.arange(2, len(value) + 2) * np.pi) @ value
            if len(np.unique(mixed)) >= len(np.unique(design.raw.w[variable].values)):
                return True
    return False


def _no_coefficient(names: list[str], other: str) -> IdentificationError:
    what = f"{names[0]!r}" + (f", combined with {listing(names[1:])}," if names[1:] else "")
    if other in ("const", _OWN_INTERCEPT) or "Intercept" in other:
        cause = "is determined by W, on which the intercept already depends"
    else:
        cause = f"is {other!r} times a function of W, on which that coefficient already depends"
    return IdentificationError(
        f"{what} {cause}, so it is not identified: it has no coefficient of its own. Keep it on "
        "one side of the bar only."
    )
