"""θ(W) in a figure: its spread, or its debiased course along a characteristic."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from smdml.design import lookup
from smdml.design.columns import ColumnLike
from smdml.exceptions import SpecificationError
from smdml.likelihood.quantity import parameters
from smdml.results import plots
from smdml.results.target import Derivable, TargetResults, labelled
from smdml.targets.context import Quantities
from smdml.targets.groups import Grouping, by

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEVELS = 8
_GRID = 60


def plot_theta(
    self: Derivable,
    name: str,
    against: ColumnLike | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the spread of a parameter's θ(W), or its course along `against`; return the axes.

    The spread is that of fitted values, which are shrunk: a picture, not a test. The course is
    debiased, with a band that holds all along it: group averages for a category or a few values,
    and otherwise the projection on a spline, between the 2.5th and 97.5th percentiles.

    Parameters
    ----------
    against
        A column's name, or a value for each row.
    """
    fit, position = self.record.debiased("plot_theta"), self.record.position(name)
    if not fit.constraints.varying[position]:
        raise SpecificationError(f"{name!r} is held constant, so it has no θ(W) to draw.")
    design = self.record.design
    theta = pd.Series(fit.theta[position].numpy(), design.index, name=name)
    if against is None:
        average, label = self.summary_frame(alpha).loc[name], plots.interval_label(alpha, False)
        return plots.spread(theta, fit.sampling.weights.numpy(), average, label, ax)
    column, of_w = lookup(design, against, "characteristic")
    label = plots.interval_label(alpha, True, "band")
    if column.levels is not None or len(np.unique(column.values)) <= _MOST_LEVELS:
        groups = labelled(by)(self, against, name)
        band = pd.concat([groups.params, groups.conf_int(alpha, joint=True)], axis=1)
        shown = [group.removeprefix(f"{column.name}=") for group in groups.groups]
        band = band.reindex(groups.found.rows).set_axis(shown)
        return plots.levels(theta, column.name, band, label, ax)
    x = column.numbers()
    pieces = int(np.clip(fit.sampling.effective_size**0.2 - 2, 1, 6))
    grid, basis, on_grid = _spline(x, pieces)
    grouping = Grouping(self.record, basis, of_w, list(map(str, range(len(basis)))))
    curve = grouping.over_people(parameters([position])).map(lambda value: value @ on_grid)
    points = TargetResults(self, Quantities(curve, [f"{name} at {x!r}" for x in grid.tolist()], ""))
    band = pd.concat([points.params, points.conf_int(alpha, joint=True)], axis=1)
    band = band.reindex(points.found.rows).set_axis(grid)
    return plots.course(theta, pd.Series(x, name=column.name), band, label, ax)


def _spline(x: np.ndarray, pieces: int) -> tuple[np.ndarray, torch.Tensor, torch.Tensor]:
    """Return a grid, and quadratic B-splines at `x` and on the grid; outliers count as the ends."""
    from scipy.interpolate import BSpline

    low, start, stop, high = np.quantile(x, [0.005, 0.025, 0.975, 0.995])
    if start == stop:
        low, start, stop, high = x.min(), x.min(), x.max(), x.max()
    knots = np.unique([low, *np.quantile(x, np.arange(1, pieces) / pieces), high])
    knots, grid = np.r_[low, low, knots, high, high], np.linspace(start, stop, _GRID)
    basis, on_grid = (
        torch.from_numpy(BSpline.design_matrix(at.clip(low, high), knots, 2).toarray().T)
        for at in (x, grid)
    )
    return grid, basis, on_grid
