"""θ(W): networks that start at the classical estimate and learn the distance from it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.likelihood.likelihood import Likelihood
from smdml.network.folds import Folds
from smdml.network.settings import Network
from smdml.network.stack import Stack
from smdml.network.training import Trainer
from smdml.numerics import join_chunks

#: A network's output of one moves θ by this many units of u.
_STEP = 0.5


@dataclass(frozen=True)
class ThetaNetworks:
    """The trained `stack`, and the coordinates `constants` (r − v,) that do not vary."""

    coordinates: Coordinates
    stack: Stack
    constants: Tensor

    @classmethod
    def train(
        cls, trainer: Trainer, likelihood: Likelihood, coordinates: Coordinates, settings: Network
    ) -> ThetaNetworks:
        """Minimise the negative log-likelihood."""
        single, varying = likelihood.map(Tensor.float), coordinates.varying

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            if varying < len(outputs):
                outputs = _with_constants(outputs[:varying], outputs[varying:].mean(1))
            return -single[rows].loglikeobs(coordinates.theta(_STEP * outputs))

        stack = trainer.train(loss, coordinates.size, settings)
        outputs = trainer.folds.unseen(trainer.x, trainer.checked_rows)(stack)
        return cls(coordinates, stack, outputs[varying:].mean(1))

    def out_of_fold(self, x: Tensor, folds: Folds) -> Tensor:
        """Return θ (p, n) at the fitted inputs, from the networks that did not see each row."""
        return join_chunks(lambda r: self._theta(folds.unseen(x, r)(self.stack)), x.shape[1], 32)

    def predict(self, x: Tensor) -> Tensor:
        """Return θ (p, n) at new inputs, from all the networks."""

        def theta(rows: slice) -> Tensor:
            return self._theta(self.stack(x[:, rows].expand(len(self.stack), -1, -1)).mean(0))

        return join_chunks(theta, x.shape[1], 32 * len(self.stack))

    def _theta(self, outputs: Tensor) -> Tensor:
        outputs = _with_constants(outputs[: self.coordinates.varying], self.constants)
        return self.coordinates.theta(_STEP * outputs.double())


def _with_constants(varying: Tensor, constants: Tensor) -> Tensor:
    return torch.cat([varying, constants[:, None].expand(-1, varying.shape[1])])
