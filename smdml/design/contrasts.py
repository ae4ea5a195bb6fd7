"""Pairs of designs that differ in one variable, from which every effect is computed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from smdml.design.columns import Column
from smdml.design.design import Design
from smdml.design.factors import Factor
from smdml.design.points import At, Point, Values
from smdml.design.wording import count, listing, suggestion
from smdml.exceptions import DataError, SmdmlError, SpecificationError

_STEP = 1e-5  # As a share of a standard deviation.


@dataclass(frozen=True, eq=False)
class Contrast:
    """One row of a table of effects: ``(outcome(high) - outcome(low)) / step``.

    On choice data all alternatives are shifted at once. To move one alone, take its index from
    ``high`` or ``low`` and the others' from ``base``.

    Attributes
    ----------
    label : str
        ``x`` for a derivative or a 0/1 number, ``g[T.b]`` for a change from the base level.
    variable : str
    high, low, base : Design
        On the same rows. ``base`` is the point of evaluation: the design itself, unless ``at``.
    step : ndarray, (n,) or (J, n)
        Positive; ones for a discrete change.
    values : ndarray, like ``step``, or None
        The variable at ``base``, zero where unavailable; None for a category.
    discrete : bool
    shared : bool
        On choice data, whether the variable is the same for all alternatives of a case.
    in_w : bool
        Whether it is also after the bar, where the contrast does not move it.
    in_inputs : bool
        Whether it is also a row input, such as the exposure or a limit, which moves with it.
    """

    label: str
    variable: str
    high: Design
    low: Design
    base: Design
    step: np.ndarray
    values: np.ndarray | None
    discrete: bool
    shared: bool
    in_w: bool
    in_inputs: bool


def contrasts(
    design: Design,
    at: At = None,
    dummy: bool = False,
    variables: Collection[str] | None = None,
    relative: bool = False,
    groups: np.ndarray | None = None,
) -> Iterator[Contrast]:
    """Yield the contrasts of each variable of T, through the terms and row inputs it enters.

    Parameters
    ----------
    at : {"overall", "mean", "median", "zero"} or mapping
        Where to evaluate: by default at each row's own values. At the mean, numbers take their
        weighted means (by alternative) and categories their shares. A mapping sets the variables
        that it names.
    dummy : bool
        Whether a 0/1 number gets the change from 0 to 1, rather than a derivative.
    variables : names
        Only these.
    relative : bool
        Whether each derivative is to be multiplied by its variable, so that none is needed at 0.
    groups : ndarray of int, (n,)
        Each row's group, within which means and medians are taken.
    """
    design.require_data()
    _check_names(design, [*(variables or ()), *(at if isinstance(at, Mapping) else ())])
    point = Point(design, at, groups)
    for name in design.recipe.variables if variables is None else variables:
        yield from _of_variable(point, name, dummy, relative)


def _check_names(design: Design, names: Collection[str]) -> None:
    known = design.recipe.variables
    for name in names:
        if name not in known:
            raise SpecificationError(
                f"{name!r} is not a variable of the regressors, which are {listing(known, 20)}."
                + suggestion(str(name), known)
            )


def _of_variable(point: Point, name: str, dummy: bool, relative: bool) -> Iterator[Contrast]:
    column, factors = point.raw.t[name], point.using([name])
    numeric = [factor for factor in factors if factor.levels is None]
    own = next((factor for factor in factors if point.is_levels_of(factor, column)), None)
    if column.values.min() == column.values.max():
        return
    if column.kind != "number" or not numeric:
        yield from _of_levels(point, name, own) if own or numeric else _of_factors(point, name)
    elif (dummy or own) and np.isin(column.values, (0, 1)).all():
        high, low = (point.changed({name: point.constant(name, value)}) for value in (1, 0))
        yield _contrast(point, name, name, high, low)
    elif own:
        yield from _of_levels(point, name, own)
    else:
        yield from _of_number(point, name, numeric, relative)


def _of_number(
    point: Point, name: str, factors: list[Factor], relative: bool
) -> Iterator[Contrast]:
    """Move each numeric factor along its own slope, so that none jumps or leaves its domain."""
    slopes = {factor.name: _slope(point, factor, name, relative) for factor in factors}
    if point.base is point.design and not any(slope.any() for slope in slopes.values()):
        yield from _of_factors(point, name)
        return
    rate = np.full(point.n, 1 / point.raw.t[name].values.std())
    for key, slope in slopes.items():
        rate = np.maximum(rate, np.abs(slope).max(axis=0) / _spread(point, key))
    if "exposure=" in slopes:  # The step must leave the smallest exposure positive.
        rate = np.maximum(rate, 0.1 / point.values["exposure="][0])
    half = _STEP / rate
    high = {key: point.values[key] + slope * half for key, slope in slopes.items()}
    low = {key: point.values[key] - slope * half for key, slope in slopes.items()}
    yield _contrast(point, name, name, high, low, 2 * half)


def _slope(point: Point, factor: Factor, name: str, relative: bool) -> np.ndarray:
    """Return the factor's derivative, (width, n): one-sided at a jump or an edge."""
    if factor.code is None:
        return np.ones((1, point.n))
    factor.require_rowwise()
    x, seen, here = (
        point.data[name].numbers(),
        point.raw.t[name].values,
        point.values[factor.name],
    )
    h = np.full(point.n, _STEP * seen.std())
    if seen.min() > 0:  # A logarithm bends on the scale of x itpoint.
        h = np.where(x > 0, np.minimum(h, 10 * _STEP * x), h)

    def one_sided(to: np.ndarray) -> np.ndarray:
        there = factor.evaluate(point.data | {name: Column(name, to)}, point.n)
        with np.errstate(all="ignore"):
            return (there - here) / (to - x)

    def both_sides(h: np.ndarray) -> np.ndarray:
        try:
            return np.stack([one_sided(x + s) for s in (h, -h)])
        except SmdmlError:  # A spline ends at its outer knots.
            ends = seen.min(), seen.max()
            return np.stack([one_sided(np.clip(x + s, *ends)) for s in (h, -h)])

    sides = both_sides(h)
    defined = np.isfinite(sides)
    lacking = ~defined.any(axis=0)
    if not defined.all():  # At the edge of its domain, sqrt gets steeper as the step shrinks.
        closer = np.abs(both_sides(h / 100))
        floor = _STEP * _spread(point, factor.name) / seen.std()
        steep = (closer > 2 * np.abs(sides) + floor).any(axis=0) & ~defined.all(axis=0)
        lacking |= steep & ~(relative & (x == 0))
    if lacking.any():
        raise DataError(
            f"{factor.name} has no derivative in {name!r} in {count(lacking.any(axis=0).sum())}"
            ". Choose a point with at=, leave it out with variables=, or use elasticities()."
        )
    up, down = np.where(defined, sides, sides[::-1])
    jumps = np.abs(up - down) * h > 100 * _STEP * _spread(point, factor.name)
    return np.where(jumps, np.where(np.abs(up) < np.abs(down), up, down), (up + down) / 2)


def _of_levels(point: Point, name: str, factor: Factor | None) -> Iterator[Contrast]:
    """Set the variable to each of its levels in turn."""
    levels = factor.levels if factor else point.raw.t[name].categories()[1]
    assert levels is not None
    base = point.base_level(factor) if factor else 0
    low = point.changed({name: point.constant(name, levels[base])})
    for j, level in enumerate(levels):
        if j != base:
            high = point.changed({name: point.constant(name, level)})
            yield _contrast(point, f"{name}[T.{level}]", name, high, low)


def _of_factors(point: Point, name: str) -> Iterator[Contrast]:
    """For a variable that enters only in steps, such as ``I(x > 2)``, switch each step."""
    for factor in point.using([name]):
        seen = point.observed[factor.name]
        if factor.levels is not None:
            levels, base = list(factor.levels), point.base_level(factor)
            settings = list(range(len(levels)))
        else:
            settings, base = np.unique(seen).tolist(), 0
            levels = [f"{value:g}" for value in settings]
        # A factor of several variables is reported once, under the first that has no other row.
        if name != next((v for v in factor.variables if not point.is_smooth(v)), name):
            continue
        low = {factor.name: np.full_like(seen, settings[base])}
        for j, level in enumerate(levels):
            if j != base:
                high = {factor.name: np.full_like(seen, settings[j])}
                yield _contrast(point, f"{factor.label}[T.{level}]", name, high, low)


def _contrast(
    point: Point, label: str, name: str, high: Values, low: Values, step: np.ndarray | None = None
) -> Contrast:
    raw, is_number = point.raw, step is not None or label == name
    return Contrast(
        label,
        name,
        point.built(high),
        point.built(low),
        point.base,
        step=raw.spread(np.ones(point.n) if step is None else step, fill=1.0),
        values=raw.spread(point.data[name].numbers()) if is_number else None,
        discrete=step is None,
        shared=raw.available is not None and raw.is_shared(raw.t[name].values),
        in_w=name in raw.w,
        in_inputs=any(factor.variables == (name,) for factor in point.inputs.values()),
    )


def _spread(point: Point, key: str) -> float:
    return float(point.observed[key].std(axis=1).max()) or 1.0
