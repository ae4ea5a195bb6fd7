"""What the results of models of a discrete outcome add: tables of hits and of coefficients."""

from __future__ import annotations

import numpy as np
import pandas as pd

from smdml.results.fitted import Results
from smdml.results.residuals import Residuals


class BinaryResults(Residuals):
    """Results of a logit or a probit. Table tools would turn a `resid` into a residual error."""

    def pred_table(self, threshold: float = 0.5) -> np.ndarray:
        """Count rows by outcome (down) and by whether P(y = 1) is above `threshold` (across)."""
        return _cross(self, self.predict().to_numpy() > threshold, 2)


class CategoricalResults(Results):
    """Results of a model with a probability for each level or alternative."""

    def pred_table(self) -> np.ndarray:
        """Count rows by outcome (down) and by likeliest outcome (across), as `predict` has them."""
        return _cross(self, self.predict().to_numpy().argmax(1), len(self.model.response.levels))


class MultinomialResults(CategoricalResults):
    """Results of a multinomial logit."""

    @property
    def params_table(self) -> pd.DataFrame:
        """`params` as K × (J − 1): a row a regressor, and a column an outcome."""
        names, outcomes = list(self.model.design.regressors.names), self.model.response.others
        return pd.DataFrame(self.params.to_numpy().reshape(len(outcomes), -1).T, names, outcomes)

    def _summary_rows(self) -> list[tuple[str, str]]:
        return [("Base outcome", str(self.model.response.base))]


def _cross(results: Results, predicted: np.ndarray, size: int) -> np.ndarray:
    cells = results.model.response.values.astype(int) * size + predicted
    return np.bincount(cells, results.fit.sampling.counts.numpy(), size**2).reshape(size, size)
