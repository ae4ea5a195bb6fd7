"""Draws of a person's tastes that lie where that person's choices put them.

A *site* is a Gaussian stand-in, exp(c′z − ½z′Az), for the likelihood of one person's choices as a
function of the random latent tastes z. Times their normal density it gives the proposal for
importance sampling. The proposal moves smoothly with θ, so one site serves near any θ, and the
integral and its derivatives are exact with any number of draws where the stand-in is.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.families.tastes import Tastes
from smdml.likelihood.histories import Menus
from smdml.likelihood.lattice import normal_weights, spread_points
from smdml.tuning import Simulation

_MOST_STEPS = 40
#: The search for a mode ends within this squared distance of it, in posterior deviations.
_NEAR = 0.02


@dataclass(frozen=True)
class Posterior:
    """The `tastes` of b people, given their `menus` and `sites` [A, c], (b, D, D + 1).

    Their `keys` (b,) and the `seed` shift the lattice of draws.
    """

    tastes: Tastes
    menus: Menus
    sites: Tensor
    keys: Tensor
    seed: int = 0

    def draws(self, theta: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return latent tastes (b, K, R), and the log (b, R) of each one's term in the sum."""
        tastes, dtype = self.tastes, self.menus.dtype
        loadings, means = tastes.loadings(theta), tastes.means(theta)
        sites = Simulation.tempering(len(tastes.random), count) * self.sites
        centre, root = _proposal(tastes, loadings, means, sites)
        tails = theta.new_tensor(Simulation.posterior_tails(tastes.signs), dtype=dtype).T
        points, volumes = spread_points(count, tails, self.keys, self.seed)
        standard = torch.baddbmm(centre.to(dtype), root.to(dtype), points)
        latent = torch.baddbmm(means.to(dtype), loadings.to(dtype), standard)
        # The weights are scaled so that they integrate the proposal itself exactly.
        scale = root.diagonal(0, 1, 2).log().sum(1) - normal_weights(points, volumes).logsumexp(1)
        ratio = normal_weights(standard, volumes + scale[:, None].to(dtype))
        return latent, ratio + self.menus.loglike(tastes.coefficients(latent))

    def loglike(self, theta: Tensor, count: int) -> Tensor:
        """Return each person's log-likelihood (b,), at θ (b, p)."""
        return self.draws(theta, count)[1].logsumexp(1).double()


@torch.no_grad()
def sites_at(tastes: Tastes, menus: Menus, theta: Tensor, near: Tensor | None = None) -> Tensor:
    """Return the sites that match each person's likelihood at the mode of the posterior.

    Gauss–Newton steps find it, from the mode under any sites that are `near`. Each person's step is
    halved until it gains.
    """
    loadings, means = tastes.loadings(theta), tastes.means(theta)

    def at(standard: Tensor) -> tuple[Tensor, Tensor]:
        latent = means + loadings @ standard
        value, score, information = menus.expansion(
            tastes.coefficients(latent), tastes.slopes(latent)
        )
        # The second term outweighs the rounding of float32, which could leave it indefinite.
        information = information + 1e-5 * information.diagonal(0, 1, 2).abs().diag_embed()
        linear = score + information @ latent[:, list(tastes.random)]
        value = value - 0.5 * standard.square().sum((1, 2))
        return value.nan_to_num(-torch.inf), torch.cat([information, linear], 2).nan_to_num(0, 0, 0)

    point = theta.new_zeros(len(theta), len(tastes.random), 1)
    point = point if near is None else _proposal(tastes, loadings, means, near)[0]
    (value, sites), share = at(point), torch.ones_like(point[:, :1])
    for _ in range(_MOST_STEPS):
        centre, root = _proposal(tastes, loadings, means, sites)
        step = share * (centre - point)
        distance = torch.linalg.solve_triangular(root, step, upper=True).square().sum(1, True)
        if not (far := distance > _NEAR).any():
            break
        step = step / (step.norm(dim=1, keepdim=True) / 2).clamp_min(1)
        reached, found = at(point + step)
        better = far & (reached > value)[:, None, None]
        point, sites = point + step.where(better, 0), found.where(better, sites)
        value = reached.where(better[:, 0, 0], value)
        share = torch.where(better, (2 * share).clamp_max(1), share / 2)
    return sites


def _proposal(
    tastes: Tastes, loadings: Tensor, means: Tensor, sites: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mean (b, D, 1) of ξ under the sites, and a triangular root of its covariance."""
    random = list(tastes.random)
    factor, information, linear = loadings[:, random], sites[..., :-1], sites[..., -1:]
    identity = torch.eye(len(random)).to(factor)
    lower = torch.linalg.cholesky_ex(identity + factor.mT @ information @ factor)[0]
    root = torch.linalg.solve_triangular(lower.mT, identity, upper=True)
    return root @ (root.mT @ (factor.mT @ (linear - information @ means[:, random]))), root
