"""Residuals of a numeric or binary outcome. With W they are out of fold."""

from __future__ import annotations

import numpy as np
import pandas as pd

from smdml.results.fitted import Results


class Residuals(Results):
    """Results of a model whose default prediction is the mean of the outcome."""

    @property
    def resid_response(self) -> pd.Series:
        """The outcome less its fitted mean."""
        return self.model.response.values - self.predict()

    @property
    def resid_pearson(self) -> pd.Series:
        """`resid_response` over the model's standard deviation, without any free dispersion."""
        return self.resid_response / np.sqrt(self._of_family("variance", "Pearson"))

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of twice what a perfect mean would add to the row's log-likelihood."""
        deviance = self._of_family("deviance", "deviance").clip(0)
        return np.sign(self.resid_response) * np.sqrt(deviance)

    resid_dev = resid_deviance

    def _of_family(self, method: str, kind: str) -> np.ndarray:
        likelihood = self.record.likelihood
        if getattr(likelihood.family, method, None) is None:
            raise AttributeError(f"{self.model.title} has no {kind} residuals. Use resid_response.")
        return likelihood.outcome(method, self.fit.point)[0].numpy()
