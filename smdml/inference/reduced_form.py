"""What needs no strong instrument: the reduced form, and the test of overidentification."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from smdml.inference.correction import Correction
from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.inference.relevance import staged, wald
from smdml.inference.statistic import Statistic
from smdml.likelihood.control import ControlFunction
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import IndexBlock
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.quantity import parameters
from smdml.likelihood.rows import extended, plain, regressors
from smdml.numerics import inverse_root, own_threads


@own_threads()
def reduced_form(fit: Fit, basis: Tensor | None = None, of_w: bool = False) -> Statistic:
    """Return the instruments' k effects on the outcome, and then on the one endogenous column.

    With W they are averages, and each half has k numbers for every row of a `basis` in turn. Both
    halves are corrected with the first stage's weights, which never divide by its slopes.
    """
    if not isinstance(fit, DebiasedFit):
        return _by_least_squares(fit)
    assert fit.working is not None
    slopes, (effect,) = staged(fit).instruments[0].tolist(), staged(fit).endogenous

    def on_outcome(theta: Tensor, rows: slice | Tensor) -> Tensor:
        # Its value is βπ, and its gradient that of π.
        return theta[slopes] + ((theta[effect] - 1) * theta[slopes]).detach()

    halves = []
    for k, f in enumerate([on_outcome, parameters(slopes)]):
        prepared = [_scoring(correction, k) for correction in fit.working.corrections]
        found = replace(fit.working, prepared=prepared).average(f, basis, of_w or basis is None)
        halves.append(replace(found.statistic, lost=None))
    both = Statistic.join(halves)
    # Imbalance is measured in the first stage's units, and each regression has errors of its own.
    known = fit.sampling.statistic(found.statistic.value, found.influence).root.shape[1]
    root, imbalance = both.root.tensor_split([known + len(fit.working.splits)], 1)
    imbalance = torch.kron(_error_root(fit), imbalance.chunk(2)[1].contiguous())
    return replace(both, root=torch.cat([root, imbalance], 1))


def _error_root(fit: DebiasedFit) -> Tensor:
    """Return a root (2, 2) of the covariance of the `_regressions`' errors, over the second's."""
    both = _regressions(fit.likelihood.around(fit.theta), fit.theta)
    errors = torch.cat([own.y - own.indices(fit.theta) for own in both])
    root = torch.linalg.qr((errors * fit.sampling.weights.sqrt()).T, mode="r").R.T
    return (root / root[1].norm()).contiguous()


def _regressions(near: Likelihood, theta: Tensor) -> tuple[IndexLikelihood, IndexLikelihood]:
    """Return the first stage with the reduced form's residuals at `theta`, and with its own."""
    near = cast(ControlFunction, near)
    stage, second = plain(near.first[0]), plain(near.second)
    residuals = second.y - second.indices(theta) + theta[near.endogenous] * near.residuals(theta)[0]
    return replace(stage, y=stage.indices(theta) + residuals), stage


def _scoring(correction: Correction, which: int) -> Correction:
    """Return the correction with the scores of one of the `_regressions`, which are linear."""
    held_out = correction.held_out
    regression = _regressions(held_out.units.likelihood, held_out.theta)[which]
    scores = regression.score_obs(held_out.theta).T @ held_out.coordinates.axes
    return replace(correction, remainder=None, scores=torch.stack([scores, 0 * scores], 1))


def _by_least_squares(fit: Fit) -> Statistic:
    likelihood, theta, weights = staged(fit), fit.point, fit.sampling.weights
    own, excluded = likelihood.stages > 0, list(likelihood.excluded)
    root = inverse_root(-torch.from_numpy(fit.optimum.hessian)[own][:, own])
    regressions, values, influences = _regressions(likelihood.around(theta), theta), [], []
    for stage, factor in zip(regressions, (float(theta[likelihood.endogenous]), 1.0), strict=True):
        step = root @ (root.T @ (stage.score_obs(theta)[own] @ weights))
        scores = stage.score_obs(theta.masked_scatter(own, theta[own] + step))[own]
        values.append((factor * theta[own] + step)[excluded])
        influences.append(weights.sum() * root[excluded] @ (root.T @ scores))
    return fit.sampling.statistic(torch.cat(values), torch.cat(influences))


@own_threads()
def overidentification(fit: Fit) -> float:
    """Return the robust score statistic that the spare instruments do not enter the outcome.

    It is χ² with their number of degrees of freedom, and in least squares it is Hansen's J.
    """
    likelihood = staged(fit)
    positions = likelihood.instruments
    # The fit has set the moments to zero along the first stages' slopes. These are the others.
    scale = fit.coefficients[positions[0]].variance.sqrt()
    slopes = fit.coefficients.value[positions] / scale
    spare = torch.linalg.svd(slopes / slopes.norm(dim=1, keepdim=True)).Vh[len(positions) :] * scale
    found = (_debiased if isinstance(fit, DebiasedFit) else _classical)(fit, spare)
    return wald(found.value, found.covariance)


def _classical(fit: Fit, spare: Tensor) -> Statistic:
    """Return the mean of the `spare` (·, k) combinations of the instruments, times the score."""
    likelihood, theta = staged(fit), fit.point
    (probed, idle), own = likelihood.probed(theta), likelihood.instruments[0]
    slopes = torch.cat([theta.new_ones(1), -theta[list(likelihood.controls)]])[likelihood.stages]
    jacobian = probed.totals(idle)[2][own] * slopes / fit.sampling.weights.sum()
    moments = spare @ (probed.score_obs(idle)[own] + jacobian @ fit.influence)
    return fit.sampling.statistic(fit.sampling.mean(moments), moments)


def _debiased(fit: Fit, spare: Tensor) -> Statistic:
    """The same with W, where the correction takes out of the instruments what W explains."""
    near = cast(ControlFunction, fit.likelihood.around(fit.theta))
    own = near.instruments[0]

    def moments(theta: Tensor, rows: slice | Tensor) -> Tensor:
        part = near[rows]
        residuals, block = part.residuals(theta), regressors(part.first[0])
        controls = torch.tensor(part.controls).expand(len(residuals), -1)
        second = plain(extended(part.second, IndexBlock(residuals, controls)))
        with torch.enable_grad():
            eta = second.indices(theta)
            eta = eta if eta.requires_grad else eta.requires_grad_()
            total = second.family.loglike(second.y, eta).sum()
            (score,) = torch.autograd.grad(total, eta, create_graph=theta.requires_grad)
        return spare @ plain(part.first[0]).indices.pullback(score[: len(block.values)])[own]

    return fit.average(moments)
