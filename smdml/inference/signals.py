"""What the classical fit leaves unexplained. Where that moves with W, so does θ or Λ."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.inference.partition import Partition
from smdml.inference.sampling import Sampling
from smdml.likelihood.likelihood import Likelihood
from smdml.network.screening import screen, screened_rows
from smdml.tuning import Tuning

#: Of many coordinates, so many of the first and of the last give signals: in a choice model,
#: constants and attributes.
_ENDS = 16


@dataclass(frozen=True)
class Signals:
    """The classical scores and the first row of the information, on every `stride`-th unit.

    `values` (k, ·) are in whitened coordinates, and standardised with their tails cut off.
    """

    values: Tensor
    stride: int

    @classmethod
    def of(
        cls, likelihood: Likelihood, coordinates: Coordinates, inputs: int, tuning: Tuning
    ) -> Signals:
        """Compute them on as many units as can be screened against so many `inputs`."""
        size = coordinates.size
        axes = coordinates.axes[:, [k for k in range(size) if min(k, size - 1 - k) < _ENDS]]
        stride = 1 + len(likelihood) // screened_rows(inputs, 2 * axes.shape[1], tuning.partners)
        some = likelihood.around(coordinates.origin)[::stride]
        pair = some.score_and_curvature(coordinates.origin, axes[:, 0])
        return cls.tamed((axes.T @ torch.stack(pair)).flatten(0, 1), stride)

    @classmethod
    def tamed(cls, values: Tensor, stride: int) -> Signals:
        """Return the signals in any `values` (k, ·) of every `stride`-th unit."""
        spread, centre = torch.std_mean(values, 1, keepdim=True)
        tamed = ((values - centre) / spread)[spread[:, 0] > 1e-6].clamp(-3, 3)
        return cls((tamed - tamed.mean(1, keepdim=True)) / tamed.std(1, keepdim=True), stride)

    def irrelevance(
        self, x: Tensor, partition: Partition, sampling: Sampling, tuning: Tuning
    ) -> Tensor:
        """Screen the inputs `x` (d, ·) of the partition's pieces; see `screen`."""
        if not len(self.values) or not tuning.screening:
            return x.new_ones(partition.folds.count, 1, len(x))
        units = (
            torch.arange(x.shape[1], device=x.device) if partition.rows is None else partition.rows
        )
        some = (units % self.stride == 0).nonzero()[:, 0]
        folds = replace(partition.folds, codes=partition.folds.codes[some])
        x, sampling, values = x[:, some], sampling[some], self.values[:, units[some] // self.stride]
        values = values - sampling.mean(values)[:, None]
        noise = sampling.noise(values, x)
        return screen(x, (values * sampling.weights).float(), noise, folds, tuning.partners)
