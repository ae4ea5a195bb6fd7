"""What the results of models of a discrete outcome add: tables of hits and of coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from smdml.results.continuous import MeanResults
from smdml.results.fitted import Results


class BinaryResults(MeanResults):
    """Results of a logit or a probit."""

    def pred_table(self, threshold: float = 0.5) -> np.ndarray:
        """Count rows by outcome (down) and by whether P(y = 1) is above `threshold` (across)."""
        return _cross(self, self.predict().to_numpy() > threshold, 2)


class CategoricalResults(Results):
    """Results of a model with a probability for each level or alternative."""

    model: Any

    def pred_table(self) -> np.ndarray:
        """Count rows by outcome (down) and by likeliest outcome (across), as `predict` has them."""
        return _cross(self, self.predict().to_numpy().argmax(1), len(self.model.levels))


class MultinomialResults(CategoricalResults):
    """Results of a multinomial logit."""

    @property
    def params_table(self) -> pd.DataFrame:
        """`params` as K × (J − 1): a row a regressor, and a column an outcome."""
        names, outcomes = list(self.model.design.regressors.names), self.model.others
        return pd.DataFrame(self.params.to_numpy().reshape(len(outcomes), -1).T, names, outcomes)

    @property
    def _method(self) -> str:
        return "Ridge" if hasattr(self.fit, "penalty") else super()._method

    def _summary_rows(self) -> list[tuple[str, str]]:
        return [("Base outcome", str(self.model.base))]

    def _summary_notes(self) -> list[str]:
        if (penalty := getattr(self.fit, "penalty", None)) is None:
            return []
        return [
            f"Ridge penalty with alpha up to {penalty.max():g}: the estimates are shrunk towards "
            "zero, and the intervals do not allow for that bias."
        ]


def _cross(results: BinaryResults | CategoricalResults, predicted: Any, size: int) -> np.ndarray:
    cells = results.model.endog.astype(int) * size + predicted
    return np.bincount(cells, results.fit.sampling.counts.numpy(), size**2).reshape(size, size)
