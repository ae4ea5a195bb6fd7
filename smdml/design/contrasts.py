"""Pairs of designs that differ in one variable, from which every effect is computed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from smdml.design.columns import Column, Label
from smdml.design.design import Design
from smdml.design.factors import Factor
from smdml.design.interventions import Settings
from smdml.design.matrices import right_sides, undefined
from smdml.design.terms import Terms
from smdml.design.wording import count, listing, suggestion
from smdml.exceptions import DataError, SmdmlError, SpecificationError

_STEP = 1e-5  # As a share of a standard deviation.

Values = dict[str, np.ndarray]  # Factors' values, by name.
At = str | Mapping[str, Label] | None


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
    point = _Point(design, at, relative, np.zeros(len(design), int) if groups is None else groups)
    for name in design.recipe.variables if variables is None else variables:
        yield from point.contrasts(name, dummy)


def setter(design: Design) -> Callable[[Settings], Design]:
    """Return a function that sets variables, through every term and row input that they enter."""
    design.require_data()
    return _Point(design, None, False, np.zeros(len(design), int)).at


def arms(design: Design, name: str) -> tuple[Label, dict[str, Label]]:
    """Return a 0/1 or categorical variable's base level, and the others by their rows' names."""
    design.require_data()
    return _Point(design, None, False, np.zeros(len(design), int)).arms(name)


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


def _check_names(design: Design, names: Collection[str]) -> None:
    known = design.recipe.variables
    for name in names:
        if name not in known:
            raise SpecificationError(
                f"{name!r} is not a variable of the regressors, which are {listing(known, 20)}."
                + suggestion(str(name), known)
            )


class _Point:
    """The variables, and the factors' values, at which effects are evaluated."""

    def __init__(self, design: Design, at: At, relative: bool, groups: np.ndarray) -> None:
        self.relative, self.groups = relative, groups
        self.design, self.raw, self.n = design, design.raw, design.raw.n_cells
        self.sides: list[Terms] = [design.recipe.t, *design.recipe.extra.values()]
        self.factors = {factor.name: factor for side in self.sides for factor in side.factors}
        # A row input that is also a variable, such as the exposure, moves as one more factor.
        self.inputs = {
            key: Factor(f"{key}=", (name,))
            for key, values in design.columns.items()
            for name, column in self.raw.t.items()
            if key not in design.recipe.inputs or design.recipe.inputs[key].predicts
            if column.kind == "number" and np.ptp(values) and np.array_equal(values, column.values)
        }
        self.factors |= {factor.name: factor for factor in self.inputs.values()}
        self.data = dict(self.raw.t)
        self.values = {name: f.evaluate(self.data, self.n) for name, f in self.factors.items()}
        self.observed, self.base = dict(self.values), design
        if isinstance(at, Mapping):
            self._move({name: self._constant(name, value) for name, value in at.items()})
        elif at in ("mean", "median", "zero"):
            self._move_to_centre(at)
        elif at not in (None, "overall"):
            raise SpecificationError(
                f"at={at!r} must be 'overall', 'mean', 'median', 'zero' or {{variable: value}}."
            )
        if at not in (None, "overall"):
            self.base = self._design({})

    def contrasts(self, name: str, dummy: bool) -> Iterator[Contrast]:
        column, factors = self.raw.t[name], self._using([name])
        numeric = [factor for factor in factors if factor.levels is None]
        own = next((factor for factor in factors if self._is_levels_of(factor, column)), None)
        if column.values.min() == column.values.max():
            return
        if column.kind != "number" or not numeric:
            yield from self._of_levels(name, own) if own or numeric else self._of_factors(name)
        elif (dummy or own) and np.isin(column.values, (0, 1)).all():
            high, low = (self._set({name: self._constant(name, value)}) for value in (1, 0))
            yield self._contrast(name, name, high, low)
        else:
            yield from self._of_levels(name, own) if own else self._of_number(name, numeric)

    def at(self, settings: Settings) -> Design:
        columns: dict[str, Column] = {}
        for variable, value in settings.items():
            name = variable.name
            if isinstance(value, np.ndarray):
                new = value[self.raw.case_of_cell]
            else:
                new = self._constant(name, value).values
            old = columns.get(name, self.data[name])
            columns[name] = replace(
                old, values=np.where(variable.cells(self.design), new, old.values)
            )
        return self._design(self._set(columns))

    def arms(self, name: str) -> tuple[Label, dict[str, Label]]:
        column = self.raw.t[name]
        own = next((f for f in self._using([name]) if self._is_levels_of(f, column)), None)
        if column.values.min() == column.values.max():
            raise DataError(f"{name!r} is the same in every row, so it has no effect to estimate.")
        if column.kind == "number" and np.isin(column.values, (0, 1)).all():
            return 0, {name: 1}
        levels = list(own.levels or ()) if own else column.categories()[1]
        if column.kind == "number" and own is None:
            raise DataError(
                f"A treatment must be 0/1 or categorical, but {name!r} is a number with "
                f"{count(len(levels), 'value')} ({listing(levels)}). Fit the model with C({name}) "
                "or with a 0/1 column, or use get_margeff() or margins(at=...)."
            )
        base = levels.pop(self._base_level(own) if own else 0)
        return base, {f"{name}[T.{level}]": level for level in levels}

    def _of_number(self, name: str, factors: list[Factor]) -> Iterator[Contrast]:
        """Move each numeric factor along its own slope, so that none jumps or leaves its domain."""
        slopes = {factor.name: self._slope(factor, name) for factor in factors}
        if self.base is self.design and not any(slope.any() for slope in slopes.values()):
            yield from self._of_factors(name)
            return
        rate = np.full(self.n, 1 / self.raw.t[name].values.std())
        for key, slope in slopes.items():
            rate = np.maximum(rate, np.abs(slope).max(axis=0) / self._spread(key))
        if "exposure=" in slopes:  # The step must leave the smallest exposure positive.
            rate = np.maximum(rate, 0.1 / self.values["exposure="][0])
        half = _STEP / rate
        high = {key: self.values[key] + slope * half for key, slope in slopes.items()}
        low = {key: self.values[key] - slope * half for key, slope in slopes.items()}
        yield self._contrast(name, name, high, low, 2 * half)

    def _slope(self, factor: Factor, name: str) -> np.ndarray:
        """Return the factor's derivative, (width, n): one-sided at a jump or an edge."""
        if factor.code is None:
            return np.ones((1, self.n))
        factor.require_rowwise()
        x, seen, here = (
            self.data[name].numbers(),
            self.raw.t[name].values,
            self.values[factor.name],
        )
        h = np.full(self.n, _STEP * seen.std())
        if seen.min() > 0:  # A logarithm bends on the scale of x itself.
            h = np.where(x > 0, np.minimum(h, 10 * _STEP * x), h)

        def one_sided(to: np.ndarray) -> np.ndarray:
            there = factor.evaluate(self.data | {name: Column(name, to)}, self.n)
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
            floor = _STEP * self._spread(factor.name) / seen.std()
            steep = (closer > 2 * np.abs(sides) + floor).any(axis=0) & ~defined.all(axis=0)
            lacking |= steep & ~(self.relative & (x == 0))
        if lacking.any():
            raise DataError(
                f"{factor.name} has no derivative in {name!r} in {count(lacking.any(axis=0).sum())}"
                ". Choose a point with at=, leave it out with variables=, or use elasticities()."
            )
        up, down = np.where(defined, sides, sides[::-1])
        jumps = np.abs(up - down) * h > 100 * _STEP * self._spread(factor.name)
        return np.where(jumps, np.where(np.abs(up) < np.abs(down), up, down), (up + down) / 2)

    def _of_levels(self, name: str, factor: Factor | None) -> Iterator[Contrast]:
        """Set the variable to each of its levels in turn."""
        levels = factor.levels if factor else self.raw.t[name].categories()[1]
        assert levels is not None
        base = self._base_level(factor) if factor else 0
        low = self._set({name: self._constant(name, levels[base])})
        for j, level in enumerate(levels):
            if j != base:
                high = self._set({name: self._constant(name, level)})
                yield self._contrast(f"{name}[T.{level}]", name, high, low)

    def _of_factors(self, name: str) -> Iterator[Contrast]:
        """For a variable that enters only in steps, such as ``I(x > 2)``, switch each step."""
        for factor in self._using([name]):
            seen = self.observed[factor.name]
            if factor.levels is not None:
                levels, base = list(factor.levels), self._base_level(factor)
                settings = list(range(len(levels)))
            else:
                settings, base = np.unique(seen).tolist(), 0
                levels = [f"{value:g}" for value in settings]
            # A factor of several variables is reported once, under the first that has no other row.
            if name != next((v for v in factor.variables if not self._is_smooth(v)), name):
                continue
            low = {factor.name: np.full_like(seen, settings[base])}
            for j, level in enumerate(levels):
                if j != base:
                    high = {factor.name: np.full_like(seen, settings[j])}
                    yield self._contrast(f"{factor.label}[T.{level}]", name, high, low)

    def _contrast(
        self, label: str, name: str, high: Values, low: Values, step: np.ndarray | None = None
    ) -> Contrast:
        raw, is_number = self.raw, step is not None or label == name
        return Contrast(
            label,
            name,
            self._design(high),
            self._design(low),
            self.base,
            step=raw.spread(np.ones(self.n) if step is None else step, fill=1.0),
            values=raw.spread(self.data[name].numbers()) if is_number else None,
            discrete=step is None,
            shared=raw.available is not None and raw.is_shared(raw.t[name].values),
            in_w=name in raw.w,
            in_inputs=any(factor.variables == (name,) for factor in self.inputs.values()),
        )

    def _design(self, changes: Values) -> Design:
        values = self.values | changes
        by_side = [[values[factor.name] for factor in side.factors] for side in self.sides]
        regressors, extra = right_sides(self.design.recipe, self.raw, by_side)
        extra = {key: side.holding(self.design.extra[key]) for key, side in extra.items()}
        regressors = regressors.holding(self.design.regressors)
        design = replace(self.design, regressors=regressors, extra=extra)
        if not self.inputs:
            return design
        moved = {key: values[factor.name][0] for key, factor in self.inputs.items()}
        for key in moved.keys() & design.recipe.inputs.keys():
            design.recipe.inputs[key].values(Column(self.inputs[key].variables[0], moved[key]))
        return replace(design, columns=design.columns | moved, outcomes=())

    def _using(self, names: Collection[str]) -> list[Factor]:
        return [f for f in self.factors.values() if any(name in f.variables for name in names)]

    def _is_smooth(self, name: str) -> bool:
        numeric = any(factor.levels is None for factor in self._using([name]))
        return numeric and self.raw.t[name].kind == "number"

    def _is_levels_of(self, factor: Factor, column: Column) -> bool:
        """Return whether a factor is the variable itself, as a category: ``g`` or ``C(g)``."""
        if factor.levels is None or factor.variables != (column.name,):
            return False
        try:
            return np.array_equal(column.positions(factor.levels), self.observed[factor.name])
        except DataError:
            return False

    def _base_level(self, factor: Factor) -> int:
        """Return the level that the factor's coding leaves out; else the first."""
        bases = (j for side in self.sides for _, f, j in side.bases() if f.name == factor.name)
        return next(bases, 0)

    def _spread(self, key: str) -> float:
        return float(self.observed[key].std(axis=1).max()) or 1.0

    def _constant(self, name: str, value: Label) -> Column:
        column = Column.read(name, [value])
        if column.missing is not None:
            raise DataError(f"The value at which to set {name!r} is missing.")
        return column.like(self.raw.t[name]).take(np.zeros(self.n, dtype=np.intp))

    def _set(self, columns: Mapping[str, Column], but: Collection[str] = ()) -> Values:
        """Return the values of the factors that change when these variables do."""
        factors = tuple(factor for factor in self._using(columns) if factor.name not in but)
        for factor in factors:
            factor.require_rowwise()
        changed = Terms(factors, ())
        values = changed.evaluate(self.data | dict(columns), self.n)
        for name, _ in undefined(changed, values):
            raise DataError(f"{name} is undefined at the values set for {listing(columns)}.")
        return {factor.name: value for factor, value in zip(factors, values, strict=True)}

    def _move(self, columns: Mapping[str, Column], but: Collection[str] = ()) -> None:
        self.values |= self._set(columns, but)
        self.data |= columns

    def _move_to_centre(self, at: str) -> None:
        smooth = [name for name in self.data if self._is_smooth(name)]
        shares = {}
        for key, factor in self.factors.items():
            follows = set(factor.variables) <= set(smooth) and not any(
                self._is_levels_of(factor, self.raw.t[name]) for name in factor.variables
            )
            if factor.levels is not None and not follows:
                dummies = (self.values[key] == j for j in range(len(factor.levels)))
                shares[key] = np.stack([self._centre(dummy * 1.0, at) for dummy in dummies])
                shares[key][self._base_level(factor)] += 1 - shares[key].sum(axis=0)
        varying = [name for name in smooth if np.ptp(self.data[name].values) > 0]
        centres = {
            name: Column(name, self._centre(self.data[name].numbers(), at)) for name in varying
        }
        self._move(centres, but=shares)
        self.values |= shares

    def _centre(self, values: np.ndarray, at: str) -> np.ndarray:
        """Return, in every cell, the weighted mean or median over its group and alternative."""
        centres, weights, available = np.zeros(self.n), self.design.weights, self.raw.available
        if at == "zero":
            return centres
        weights = np.ones(self.n) if weights is None else weights[self.raw.case_of_cell]
        key = self.groups[self.raw.case_of_cell]
        if available is not None and self.raw.is_shared(values):  # Count each case once.
            weights = weights / available.sum(axis=0)[self.raw.case_of_cell]
        elif available is not None:
            key = key * len(available) + np.nonzero(available)[0]
        order = np.argsort(key, kind="stable")
        for cells in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
            x, weight = values[cells], weights[cells]
            centres[cells] = np.average(x, weights=weight) if at == "mean" else _median(x, weight)
        return centres


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    below = weights[order].cumsum() / weights.sum()
    return float(values[order[np.searchsorted(below, [0.5 - 1e-12, 0.5 + 1e-12])]].mean())
