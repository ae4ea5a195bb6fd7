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
from smdml.numerics import for_batches, join_chunks

#: A network's output of one moves θ by this many units of u.
_STEP = 0.35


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
        single, varying = likelihood.map(for_batches), coordinates.varying
        stepped = coordinates.single(_STEP)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            if varying < len(outputs):
                free, held = outputs.split_with_sizes([varying, len(outputs) - varying])
                outputs = torch.cat([free, held.mean(1, keepdim=True).expand_as(held)])
            return -single[rows].loglikeobs(stepped.theta(outputs))

        stack = trainer.train(loss, coordinates.size, settings)
        outputs = trainer.folds.unseen(trainer.x, trainer.checked_rows(coordinates.size))(stack)
        return cls(coordinates, stack, outputs[varying:].mean(1))

    def out_of_fold(self, x: Tensor, folds: Folds) -> Tensor:
        """Return u (r, n) at the fitted inputs, from the networks that did not see each row."""
        return join_chunks(lambda r: self._u(folds.unseen(x, r)(self.stack)), x.shape[1], 32)

    def each(self, x: Tensor) -> Tensor:
        """Return every network's u, shape (K, r, b)."""
        return self._u(self.stack(x.expand(len(self.stack), -1, -1)))

    def together(self, x: Tensor) -> Tensor:
        """Return u (r, n) at any inputs, averaged over all the networks."""
        return join_chunks(lambda r: self.each(x[:, r]).mean(0), x.shape[1], 16 * len(self.stack))

    def predict(self, x: Tensor) -> Tensor:
        """Return θ (p, n) at new inputs."""
        return self.coordinates.theta(self.together(x))

    def _u(self, outputs: Tensor) -> Tensor:
        u = outputs.double()
        u[..., self.coordinates.varying :, :] = self.constants[:, None]
        return _STEP * u
