"""A log-likelihood that the user writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.exceptions import SpecificationError
from smdml.families.base import Family
from smdml.families.named import NamedColumns, call


@dataclass(frozen=True)
class UserLikelihood(Family):
    """``function(y, t, theta)``, with rows first and named columns. ``eta`` is θ itself, (p, n).

    ``y`` is (c + k, n): the outcomes, then the regressors. The function always runs in float64, so
    it may hold constants of that type and need not be written with rounding in mind.
    """

    function: Callable[[Tensor, Tensor, Tensor], Tensor]
    outcome_names: tuple[str, ...]
    regressor_names: tuple[str, ...]
    param_names: tuple[str, ...]

    @property
    def outcome_size(self) -> int:
        return len(self.outcome_names)

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        # Autograd refuses a second derivative of what is linear in θ, unless it sees a square.
        anchor = 0 * eta.square().sum(0)
        try:
            return self.evaluate(y, eta).to(eta.dtype) + anchor
        except ValueError as error:
            # torch.distributions raises where a formula gives NaN, from which a search steps back.
            if not str(error).startswith("Expected parameter"):
                raise
            return anchor + torch.nan

    def evaluate(self, y: Tensor, eta: Tensor) -> Tensor:
        """Return what the function does, if that is a value a row."""
        outcomes, regressors = y.double().T.tensor_split([self.outcome_size], 1)
        several = NamedColumns.of(outcomes, self.outcome_names)
        values = call(
            self.function,
            "loglike",
            y=several if self.outcome_size > 1 else outcomes[:, 0],
            t=NamedColumns.of(regressors, self.regressor_names),
            theta=NamedColumns.of(eta.double().T, self.param_names),
        )
        rows = y.shape[1]
        if not torch.is_tensor(values) or values.shape != (rows,):
            found = tuple(values.shape) if torch.is_tensor(values) else type(values).__name__
            raise SpecificationError(
                f"loglike must return a torch tensor with one value a row, of shape ({rows},), "
                f"but returned {found}. Do not sum over rows; t is (rows, regressors) and theta "
                "is (rows, parameters), since each row has its own."
            )
        return values

    def start(self, y: Tensor) -> Tensor:
        return y.new_zeros(len(self.param_names), 1)
