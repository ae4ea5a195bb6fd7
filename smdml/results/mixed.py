"""What the results of a mixed logit add: the distribution of tastes, and each person's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
import torch
from scipy import stats

from smdml.design.columns import ArrayLike, ColumnLike
from smdml.design.wording import listing
from smdml.exceptions import SpecificationError
from smdml.likelihood.mixed import MixedLikelihood
from smdml.results import plots
from smdml.results.discrete import CategoricalResults
from smdml.results.target import labelled
from smdml.targets import prediction, tastes
from smdml.targets.coefficients import coefficient

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = {0: "normal", 1: "lognormal", -1: "minus a lognormal"}
_GRID, _MOST_ROWS = 300, 5000


class MixedResults(CategoricalResults):
    """Results of a mixed logit."""

    tastes = labelled(tastes.tastes)

    def conf_int(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        """Return 1 − `alpha` intervals, in columns 0 and 1. If `joint`, they hold all at once.

        Near zero it is a spread's square that is normal, with half its z. So a spread's interval
        reaches down to zero wherever the square's does.
        """
        found, spreads = super().conf_int(alpha, joint), self._mixed.tastes.spreads
        low, least = found.iloc[spreads, 0], self.fit.constraints.low[spreads]
        found.iloc[spreads, 0] = low.where(low >= self.params.iloc[spreads] / 2, least)
        return found

    def individual_tastes(self) -> pd.DataFrame:
        """Return the posterior mean of each random taste, given a person's choices and W.

        There is a row a person. These means are shrunk, so they vary less than the tastes do.
        """
        return tastes.individual_tastes(self.record)

    def predict(  # type: ignore[override]
        self,
        exog: ArrayLike | None = None,
        which: str | None = None,
        w: ArrayLike | None = None,
        avail: ArrayLike | None = None,
        *,
        conditional: bool = False,
        **inputs: ColumnLike | None,
    ) -> pd.Series | pd.DataFrame:
        """Predict an outcome, averaged over the tastes that a person may have.

        With `conditional`, those are the tastes given all that person's fitted choices. New data
        then need the column that ``panel=`` named; after arrays, pass ``panel=``. The other
        arguments are those of `Results.predict`.
        """
        if conditional:
            return tastes.predict_conditional(self.record, exog, which, w, avail, inputs)
        return prediction.predict(self.record, exog, which, w, avail, **inputs)

    def plot_tastes(self, name: str, ax: Axes | None = None) -> Axes:
        """Draw the density of a random taste, and the people's posterior means; return the axes.

        With W the density averages the fitted ones, whose means are shrunk: a picture, not a test.
        """
        own, k = self._mixed.tastes, coefficient(self.record, name)
        step = 1 + len(self.record.design) // _MOST_ROWS
        theta, emphasis = self.fit.theta.T[::step], self._mixed.emphasis
        spreads = own.loadings(theta)[:, k].norm(dim=1).numpy()
        if not spreads.all():
            raise SpecificationError(
                f"{name!r} is not random, or has no spread, so it has no density. For how it "
                "varies with W, use plot_theta."
            )
        weights = self.fit.sampling.weights * (1 if emphasis is None else emphasis)
        density = _density(theta[:, k].numpy(), spreads, weights[::step].numpy(), own.sign(k))
        people = torch.bincount(self._mixed.owners, weights).numpy()
        return plots.density(density, self.individual_tastes()[own.labels[k]], people, ax)

    @property
    def df_model(self) -> int:
        """The number of free slopes, spreads and correlations."""
        free = ~self.fit.constraints.fixed[self._mixed.tastes.spreads.start :]
        return super().df_model + int(free.sum())

    @property
    def _mixed(self) -> MixedLikelihood:
        return cast(MixedLikelihood, self.fit.likelihood)

    def _summary_rows(self) -> list[tuple[str, str]]:
        return [*super()._summary_rows(), ("Draws a person", str(self._mixed.family.draws))]

    def _summary_notes(self) -> list[str]:
        own = self._mixed.tastes
        kinds = ", ".join(f"{own.labels[k]} is {_KINDS[own.sign(k)]}" for k in own.random)
        logs = " mu and sigma are of the logarithm of its size: see tastes()." * any(own.signs)
        notes, rows = [f"Random: {kinds}.{logs}"], self.summary_frame().iloc[own.spreads]
        if doubtful := list(rows.index[(rows.iloc[:, 3] < 0.05) & (rows.iloc[:, 4] == 0)]):
            notes.append(
                f"{listing(doubtful, len(doubtful))} may be zero. Near zero a spread's p-value is "
                "too small, so go by its interval, or by the likelihood ratio."
            )
        return [*notes, *super()._summary_notes()]


def _density(means: np.ndarray, spreads: np.ndarray, weights: np.ndarray, sign: int) -> pd.Series:
    """Return the mixture of normal densities, or with a `sign` of lognormal ones, on a grid."""
    centre = np.average(means, weights=weights)
    reach = np.average((means - centre) ** 2 + spreads**2, weights=weights) ** 0.5
    if sign:
        grid = np.linspace(0, np.exp(centre + max(3 - reach, 1) * reach), _GRID + 1)[1:]
    else:
        grid = np.linspace(centre - 3.5 * reach, centre + 3.5 * reach, _GRID)
    heights = stats.norm.pdf((np.log(grid) if sign else grid)[:, None], means, spreads)
    heights = np.average(heights, 1, weights) / (grid if sign else 1)
    return pd.Series(heights, (sign or 1) * grid).sort_index()
