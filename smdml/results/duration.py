"""What the results of a duration model add: survival and hazard, which need a time."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from smdml.design.source import Source
from smdml.exceptions import DataError, SpecificationError
from smdml.families.extreme import WeibullTime
from smdml.results.fitted import Results
from smdml.results.target import TargetResults

_TIMED = ("survival", "hazard")


class WeibullResults(Results):
    """Results of a Weibull model."""

    model: Any

    def predict(  # type: ignore[override]
        self, exog: Any = None, which: str | None = None, w: Any = None, time: Any = None
    ) -> pd.Series:
        """Predict the ``"mean"`` or ``"median"`` time, or the ``"survival"`` or ``"hazard"``.

        The last two are at `time`: a number, a column name or an array; by default each row's own.
        See `Results.predict` for the rest.
        """
        if not _is_timed(which, time):
            return super().predict(exog, which, w)
        location = super().predict(exog, "linear", w)
        log_sigma = np.log(super().predict(exog, "sigma", w))
        eta = torch.tensor(np.stack([location, log_sigma]))
        y = torch.tensor(self._times(exog, location.index, time)).log()[None]
        return pd.Series(getattr(WeibullTime(), str(which))(y, eta).numpy(), location.index)

    def get_margeff(  # type: ignore[override]
        self, which: str | None = None, *args: Any, time: float | None = None, **options: Any
    ) -> TargetResults:
        """Return average marginal effects; on the survival or the hazard, at one `time`.

        See `Results.get_margeff` for the rest.
        """
        if not _is_timed(which, time):
            return super().get_margeff(which, *args, **options)
        if not isinstance(time, Real) or not 0 < time < math.inf:
            raise SpecificationError(f"Effects on the {which} need time=, one positive number.")
        timed = copy.copy(self)
        likelihood = replace(self.fit.likelihood, family=WeibullTime(float(time)))
        timed.fit = replace(self.fit, likelihood=likelihood)
        return Results.get_margeff(timed, which, *args, **options)

    def _times(self, exog: Any, index: pd.Index, time: Any) -> np.ndarray:
        design = self.model.design
        if exog is None:
            values = (
                self.model.endog
                if time is None
                else design.sample.source.read(time, "time").numbers()
            )
        else:
            rows = Source.of_frame(exog if design.formula else pd.DataFrame(index=index))
            if time is None and design.response_name not in rows.names:
                raise DataError(f"The new data lack {design.response_name!r}: pass time=.")
            values = rows.read(design.response_name if time is None else time, "time").numbers()
        if (values <= 0).any():
            raise DataError(f"time must be positive, but is not in {(values <= 0).sum()} rows.")
        return values

    def _summary_rows(self) -> list[tuple[str, str]]:
        events, censored = self.model.censored
        return [("Events", f"{events:d}"), ("Censored", f"{censored:d}")]


def _is_timed(which: str | None, time: Any) -> bool:
    if which not in _TIMED and time is not None:
        raise SpecificationError(f"time= goes with which= one of {list(_TIMED)}.")
    return which in _TIMED
