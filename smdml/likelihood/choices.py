"""The information in a choice among many alternatives, with no matrix of them for any case."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.likelihood.derivatives import expected_information, observed_information
from smdml.likelihood.indices import Indices


@dataclass(frozen=True)
class ChoiceInformation:
    """The information h in the indices `eta` of a multinomial `family`, `expected` or observed.

    The expected one is Σⱼ Pⱼsⱼsⱼ′, where sⱼ = ∂ log Pⱼ/∂η is the score of choosing j.
    """

    family: Family
    y: Tensor
    eta: Tensor
    expected: bool

    def __call__(self, rows: slice) -> Tensor:
        """Return h itself, shape (m, m, b)."""
        given = self.family, self.y[:, rows], self.eta[:, rows]
        if self.expected:
            return expected_information(*given)(slice(None))
        return observed_information(*given)

    def along(self, rows: slice, tangents: Tensor) -> Tensor:
        """Return T′hT, shape (b, r, r), for r `tangents` (r, m, b)."""
        y, eta = self.y[:, rows], self.eta[:, rows]
        if not (self.expected or self.family.canonical):
            with torch.enable_grad():
                eta = eta.detach().requires_grad_()
                total = -self.family.loglike(y, eta).sum()
                (slope,) = torch.autograd.grad(total, eta, create_graph=True)
                return _by_case(tangents) @ _by_case(_pulled(slope, eta, tangents)).mT
        if self.family.canonical:
            chances = self.family.log_probabilities(y, eta).exp()
            scores = tangents - (tangents * chances).sum(1, keepdim=True)
        else:
            with torch.enable_grad():
                eta = eta.detach().requires_grad_()
                logs = self.family.log_probabilities(y, eta)
                # The pullback is linear in its seed, so differentiating it gives the transpose.
                seed = torch.zeros_like(logs, requires_grad=True)
                (pulled,) = torch.autograd.grad((logs * seed).sum(), eta, create_graph=True)
                chances, scores = logs.detach().exp(), _pulled(pulled, seed, tangents)
        root = _by_case(scores.mul_(chances.sqrt()))
        return root @ root.mT

    def sketch(self, rows: slice, signs: Tensor) -> Tensor:
        """Return Σⱼ ±√Pⱼ sⱼ (k, m, b), whose square is h on average over `signs` (k, m, b)."""
        with torch.enable_grad():
            eta = self.eta[:, rows].detach().requires_grad_()
            logs = self.family.log_probabilities(self.y[:, rows], eta)
            return _pulled(logs, eta, signs[:, : len(logs)] * (logs.detach() / 2).exp())


def logit_hessian(chances: Tensor, indices: Indices, weights: Tensor) -> Tensor:
    """Return the Hessian in θ of a canonical multinomial family: −Σ w D′(diag P − PP′)D."""
    means = indices.pullback(chances)
    return means * weights @ means.T - indices.total_diagonal(chances * weights)


def _pulled(outputs: Tensor, inputs: Tensor, seeds: Tensor) -> Tensor:
    """Return the gradient of `outputs` times each of the `seeds`."""
    totals = ((outputs * seed).sum() for seed in seeds)
    return torch.stack([torch.autograd.grad(own, inputs, retain_graph=True)[0] for own in totals])


def _by_case(tensor: Tensor) -> Tensor:
    return tensor.permute(2, 0, 1).contiguous()
