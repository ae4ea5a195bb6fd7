"""The rows at a point of evaluation: as observed, at their means, or at values that are set."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from smdml.design.columns import Column, Label
from smdml.design.design import Design
from smdml.design.factors import Factor
from smdml.design.interventions import Settings
from smdml.design.matrices import right_sides, undefined
from smdml.design.terms import Terms
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, SpecificationError

Values = dict[str, np.ndarray]  # Factors' values, by name.
At = str | Mapping[str, Label] | None


class Point:
    """The variables, and the factors' values, at which effects are evaluated."""

    def __init__(self, design: Design, at: At = None, groups: np.ndarray | None = None) -> None:
        design.require_data()
        self.groups = np.zeros(len(design), int) if groups is None else groups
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
            self._move({name: self.constant(name, value) for name, value in at.items()})
        elif at in ("mean", "median", "zero"):
            self._move_to_centre(at)
        elif at not in (None, "overall"):
            raise SpecificationError(
                f"at={at!r} must be 'overall', 'mean', 'median', 'zero' or {{variable: value}}."
            )
        if at not in (None, "overall"):
            self.base = self.built({})

    def at(self, settings: Settings) -> Design:
        """Return the design with these variables set, in every term and row input."""
        columns: dict[str, Column] = {}
        # One alternative's own value stands, whatever is set for all of them.
        for variable, value in sorted(settings.items(), key=lambda x: x[0].alternative is not None):
            name = variable.name
            if isinstance(value, np.ndarray):
                new = value[self.raw.case_of_cell]
            else:
                new = self.constant(name, value).values
            old = columns.get(name, self.data[name])
            columns[name] = replace(
                old, values=np.where(variable.cells(self.design), new, old.values)
            )
        return self.built(self.changed(columns))

    def arms(self, name: str) -> tuple[Label, dict[str, Label]]:
        """Return a treatment's base level, and its other levels by the names of their rows."""
        column = self.raw.t[name]
        own = next((f for f in self.using([name]) if self.is_levels_of(f, column)), None)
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
        base = levels.pop(self.base_level(own) if own else 0)
        return base, {f"{name}[T.{level}]": level for level in levels}

    def built(self, changes: Values) -> Design:
        """Return the design at this point, with other values for some factors."""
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

    def using(self, names: Collection[str]) -> list[Factor]:
        """Return the factors that hold any of these variables."""
        return [f for f in self.factors.values() if any(name in f.variables for name in names)]

    def is_smooth(self, name: str) -> bool:
        """Return whether a variable is a number that enters some factor as one."""
        numeric = any(factor.levels is None for factor in self.using([name]))
        return numeric and self.raw.t[name].kind == "number"

    def is_levels_of(self, factor: Factor, column: Column) -> bool:
        """Return whether a factor is the variable itself, as a category: ``g`` or ``C(g)``."""
        if factor.levels is None or factor.variables != (column.name,):
            return False
        try:
            return np.array_equal(column.positions(factor.levels), self.observed[factor.name])
        except DataError:
            return False

    def base_level(self, factor: Factor) -> int:
        """Return the level that the factor's coding leaves out; else the first."""
        bases = (j for side in self.sides for _, f, j in side.bases() if f.name == factor.name)
        return next(bases, 0)

    def constant(self, name: str, value: Label) -> Column:
        """Return the variable with one `value` in every cell."""
        column = Column.read(name, [value])
        if column.missing is not None:
            raise DataError(f"The value at which to set {name!r} is missing.")
        return column.like(self.raw.t[name]).take(np.zeros(self.n, dtype=np.intp))

    def changed(self, columns: Mapping[str, Column], but: Collection[str] = ()) -> Values:
        """Return the values of the factors that change when these variables do."""
        factors = tuple(factor for factor in self.using(columns) if factor.name not in but)
        for factor in factors:
            factor.require_rowwise()
        changed = Terms(factors, ())
        values = changed.evaluate(self.data | dict(columns), self.n)
        for name, _ in undefined(changed, values):
            raise DataError(f"{name} is undefined at the values set for {listing(columns)}.")
        return {factor.name: value for factor, value in zip(factors, values, strict=True)}

    def _move(self, columns: Mapping[str, Column], but: Collection[str] = ()) -> None:
        self.values |= self.changed(columns, but)
        self.data |= columns

    def _move_to_centre(self, at: str) -> None:
        smooth = [name for name in self.data if self.is_smooth(name)]
        shares = {}
        for key, factor in self.factors.items():
            follows = set(factor.variables) <= set(smooth) and not any(
                self.is_levels_of(factor, self.raw.t[name]) for name in factor.variables
            )
            if factor.levels is not None and not follows:
                dummies = (self.values[key] == j for j in range(len(factor.levels)))
                shares[key] = np.stack([self._centre(dummy * 1.0, at) for dummy in dummies])
                shares[key][self.base_level(factor)] += 1 - shares[key].sum(axis=0)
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
