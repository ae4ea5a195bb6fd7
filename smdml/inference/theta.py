"""θ(W): networks that start at the classical estimate and learn the distance from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.likelihood.likelihood import Likelihood
from smdml.network.folds import Folds
from smdml.network.settings import Network
from smdml.network.stack import Stack
from smdml.network.training import Trainer

_LEVEL_ROWS = 2000


@dataclass(frozen=True)
class ThetaNetworks:
    """The trained `stack`, whose outputs times `scale` are the coordinates u.

    The last outputs belong to parameters that do not vary, and give way to `constants` (r − v,).
    """

    coordinates: Coordinates
    stack: Stack
    constants: Tensor
    scale: float

    @classmethod
    def train(
        cls, trainer: Trainer, likelihood: Likelihood, coordinates: Coordinates, settings: Network
    ) -> ThetaNetworks:
        """Minimise the negative log-likelihood."""
        loglike = likelihood.batches(coordinates.origin, trainer.x)
        tuning, varying = trainer.tuning, coordinates.varying
        stepped = coordinates.single(tuning.output_scale)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            if varying < len(outputs):
                free, held = outputs.split_with_sizes([varying, len(outputs) - varying])
                outputs = torch.cat([free, held.mean(1, keepdim=True).expand_as(held)])
            return -loglike(stepped.theta(outputs), rows)

        stack = trainer.train(
            loss, coordinates.size, settings, tuning.theta_gain, tuning.theta_patience
        )
        # A network's level is low where the fold that it left out is high. Left in, that would
        # order the rows' θ̂ by their folds' own noise.
        stack.level(trainer.x[:, :: 1 + trainer.x.shape[1] // _LEVEL_ROWS])
        outputs = trainer.folds.unseen(trainer.x, trainer.checked_rows(coordinates.size))(stack)
        return cls(coordinates, stack, outputs[varying:].mean(1), tuning.output_scale)

    def holding(self, theta: Tensor) -> ThetaNetworks:
        """Return the networks with their constant parameters at `theta` (p,).

        The varying ones follow as they do on average, since the axes move them together.
        """
        old, limits = self.coordinates, self.coordinates.constraints
        held = limits.shared
        u = torch.linalg.solve(
            old.axes[held.tolist(), old.varying :], (theta - old.origin)[held.tolist()]
        )
        coordinates = replace(old, constraints=limits.holding(held, theta.numpy()))
        return replace(self, coordinates=coordinates, constants=u / self.scale)

    def leaving_out(self, fold: int, folds: Folds) -> ThetaNetworks:
        """Return those of the networks that did not train on one of their `folds`."""
        return replace(self, stack=self.stack.part((fold - torch.arange(folds.held)) % folds.count))

    def u(self, outputs: Tensor) -> Tensor:
        """Return the coordinates (..., r, b) that the stack's `outputs` stand for."""
        u = outputs.double()
        u[..., self.coordinates.varying :, :] = self.constants[:, None]
        return self.scale * u

    def predict(self, x: Tensor) -> Tensor:
        """Return θ (p, n) at the inputs `x` (d, n), from the mean of all the networks."""
        return self.coordinates.theta(self.u(self.stack.together(x)))
