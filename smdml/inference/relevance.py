"""How strong the instruments are: on average, and where in W they are weakest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.inference.sampling import Sampling
from smdml.likelihood.control import ControlFunction
from smdml.likelihood.rows import plain
from smdml.tuning import Tuning


def staged(fit: Fit) -> ControlFunction:
    """Return the likelihood of a fit with instruments."""
    return cast(ControlFunction, fit.likelihood)


def wald(value: Tensor, covariance: Tensor) -> float:
    """Return value′ covariance⁻¹ value, in any units."""
    scale = covariance.diagonal().clamp_min(1e-300).rsqrt()
    inverse = torch.linalg.pinv(covariance * scale * scale[:, None], rtol=1e-12, hermitian=True)
    return float((value * scale) @ inverse @ (value * scale))


def is_measurable(sampling: Sampling, instruments: int) -> bool:
    """Return whether there are clusters enough for the covariance of so many instruments."""
    return (sampling.degrees_of_freedom or instruments) >= instruments


def f_statistics(fit: Fit) -> tuple[list[float], list[float]]:
    """Return each first stage's F, and Sanderson and Windmeijer's, given the other first stages.

    The second asks whether the instruments move a column in a way that they move no other.
    """
    positions = staged(fit).instruments
    count, size = positions.shape
    if not is_measurable(fit.sampling, size):
        return [0.0] * count, [0.0] * count
    found = fit.coefficients[positions.ravel()]
    slopes, covariance = found.value.view(count, size), found.covariance.view(*[count, size] * 2)

    def statistic(weights: Tensor) -> float:
        combined = torch.einsum("e,ekfl,f->kl", weights, covariance, weights)
        return wald(weights @ slopes, combined)

    alone, conditional = [], []
    for e, own in enumerate(torch.eye(count, dtype=slopes.dtype)):
        whitened = slopes @ _whitening(covariance[e, :, e])
        weights, others = own.clone(), own == 0
        scale = whitened[others].norm(dim=1).clamp_min(1e-300)
        weights[others] = (
            -whitened[e] @ torch.linalg.pinv(whitened[others] / scale[:, None]) / scale
        )
        alone.append(statistic(own) / size)
        conditional.append(statistic(weights) / (size - count + 1))
    return alone, conditional


def _whitening(covariance: Tensor) -> Tensor:
    """Return A, with A′ covariance A the identity."""
    scale = covariance.diagonal().clamp_min(1e-300).rsqrt()
    values, vectors = torch.linalg.eigh(covariance * scale * scale[:, None])
    return scale[:, None] * vectors * values.clamp_min(1e-12).rsqrt()


@dataclass(frozen=True)
class Strength:
    """Each row's first stage at its W, in the direction in which it is weakest.

    `predicted` (n,) comes from the networks, out of fold. `debiased` (n,) has the true strength as
    its mean given W.
    """

    predicted: Tensor
    debiased: Tensor
    sampling: Sampling
    tuning: Tuning = Tuning()

    @classmethod
    def of(cls, fit: DebiasedFit) -> Strength:
        """Take the least singular value of each row's Π(W), in units of the noise."""
        likelihood = staged(fit)
        positions = likelihood.instruments
        sigmas = fit.theta.new_tensor([plain(stage).family.sigma for stage in likelihood.first])  # type: ignore[attr-defined]
        whitening = _whitening(fit.coefficients[positions[0]].covariance)
        debiased = fit.influence + fit.coefficients.value[:, None]
        fitted, debiased = (
            (own[positions].permute(2, 0, 1) / sigmas[:, None]) @ whitening
            for own in (fit.theta, debiased)
        )
        left, values, right = torch.linalg.svd(fitted, full_matrices=False)
        along = torch.einsum("ne,nek,nk->n", left[..., -1], debiased, right[:, -1])
        return cls(values[:, -1], along, fit.sampling)

    def is_weak(self, rows: Tensor) -> bool:
        """Return whether the first stage's F is low in some `rows`, or they are too few to tell."""
        few = not rows.all() and self.are_few(rows)
        return few or not self._z(*self._mean(rows)) > self.tuning.weak_f**0.5

    def weak_part(self, rows: Tensor) -> Tensor | None:
        """Return the largest part of the `rows` where it is weak, and weaker than in the rest."""
        for share in sorted(self.tuning.weakest_shares, reverse=True):
            cut = self.predicted[rows].kthvalue(max(int(share * rows.sum()), 1)).values
            part = rows & (self.predicted <= cut)
            if self.are_few(part) or self.are_few(rows & ~part):
                continue
            (low, own), (high, other) = self._mean(part), self._mean(rows & ~part)
            below = self._z(high - low, other - own) > self.tuning.weaker_z
            if below and low < self.tuning.weaker_share * high and self.is_weak(part):
                return part
        return None

    def are_few(self, rows: Tensor) -> bool:
        """Return whether some `rows` are too few for a standard error of their own."""
        (size, groups), clusters = self.tuning.least_part, self.sampling.clusters
        few = bool(self.sampling.counts[rows].sum() < size)
        return few or (clusters is not None and len(clusters[rows].unique()) < groups)

    def _mean(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean strength in some `rows`, and each row's influence on it."""
        shares = rows / self.sampling.mean(rows.double())
        mean = self.sampling.mean(shares * self.debiased)
        return mean, shares * (self.debiased - mean)

    def _z(self, value: Tensor, influence: Tensor) -> float:
        return float(value / self.sampling.statistic(value[None], influence[None]).error)
