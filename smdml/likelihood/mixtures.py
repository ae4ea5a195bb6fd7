"""What a logit predicts, averaged over draws of its coefficients."""

from __future__ import annotations

import torch
from torch import Tensor

from smdml.families.tastes import Tastes
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import Indices
from smdml.likelihood.lattice import normal_weights, spread_points
from smdml.numerics import even_slices
from smdml.tuning import Simulation

_CHUNK_VALUES = 2**18


def population_mean(
    tastes: Tastes,
    theta: Tensor,
    keys: Tensor,
    plain: IndexLikelihood,
    shift: Indices | None,
    method: str,
    money: int | None,
) -> Tensor:
    """Return the outcome `method` (q, n) of `plain`, averaged over the tastes at θ.

    Its value comes from many draws, the same for every case. Its gradient matters only once it is
    averaged over cases, so it comes from a few, which the cases' `keys` (n,) make differ.
    """
    at = theta.expand(len(plain), -1) if theta.ndim == 1 else theta.T
    if method == "utilities":
        return plain.outcome(method, tastes.mean_coefficients(at).T, shift)
    x, tails = regressors(plain, shift), theta.new_tensor(Simulation.prior_tails(tastes.signs)).T

    def drawn(at: Tensor, points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        loadings = tastes.loadings(at)
        if money is not None:
            points, weights = _with_indifferent(points, weights, loadings[:, money].detach())
        return tastes.coefficients(tastes.means(at) + loadings @ points), weights

    count = Simulation.outcome_draws(len(tastes.random))
    points, volumes = spread_points(count, tails, keys.new_zeros(1))
    weights = normal_weights(points, volumes).softmax(1)
    with torch.no_grad():
        parts, same = [], bool((at == at[:1]).all())
        for rows in even_slices(len(x), max(_CHUNK_VALUES // (count * sum(x.shape[1:])), 1)):
            own = drawn(at[:1] if same else at[rows], points, weights)
            parts.append(mixture(plain[rows], x[rows], method, *own, money))
    value = torch.cat(parts, 1)
    if not (theta.requires_grad and torch.is_grad_enabled()):
        return value
    points, volumes = spread_points(Simulation.gradient_draws, tails, keys)
    weights = normal_weights(points, volumes).exp()
    rough = mixture(plain, x, method, *drawn(at, points, weights), money)
    return value + (rough - rough.detach())


def _with_indifferent(points: Tensor, weights: Tensor, loading: Tensor) -> tuple[Tensor, Tensor]:
    """Add a copy of the `points` (·, D, R) among those who hardly mind the price, and reweight.

    The mean of one over a lognormal coefficient, whose logarithm has this `loading` (b, D) on ξ,
    comes from around ξ = −loading, where the points themselves seldom reach.
    """
    shift = loading[:, :, None]
    points = torch.cat([points + 0 * shift, points - shift], 2)
    return points, weights.repeat(1, 2) * (shift * (points + shift / 2)).sum(1).sigmoid()


def mixture(
    plain: IndexLikelihood,
    x: Tensor,
    method: str,
    coefficients: Tensor,
    weights: Tensor,
    money: int | None = None,
) -> Tensor:
    """Return the outcome (q, n), summed over `coefficients` (n, K, R) with `weights` (n, R).

    `x` holds the `regressors`. Each draw is divided by minus its coefficient of any `money`.
    """
    if method == "utilities":
        return plain.outcome(method, (coefficients * weights[:, None]).sum(2).T)
    utilities = (x @ coefficients).transpose(0, 1)
    values = getattr(plain.family, method)(plain.y[:, :, None], utilities)
    weights = weights if money is None else -weights / coefficients[:, money]
    return torch.atleast_2d((values * weights).sum(-1))


def regressors(plain: IndexLikelihood, shift: Indices | None = None) -> Tensor:
    """Return what each coefficient multiplies, (n, J, K), after any `shift`."""
    axes = torch.eye(plain.indices.size).to(plain.weights)
    columns = [plain.indices(axis) + (0 if shift is None else shift(axis)) for axis in axes]
    return torch.stack(columns, 2).transpose(0, 1).contiguous()
