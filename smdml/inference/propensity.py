"""The probability of a treatment given W and the other regressors."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smdml.inference.fit import Fit
from smdml.numerics import own_threads, sum_chunks
from smdml.tuning import Tuning

_MOST_STEPS = 50


@own_threads()
def propensity(fit: Fit, marked: Tensor, among: Tensor, regressors: Tensor) -> Tensor:
    """Return P(`marked`), (n,), by a logit on the `regressors` (k, n) and the features of W.

    It is fitted on the rows that `among` marks. The features have a ridge penalty, and the
    regressors only so much that a row whose treatment is certain gets a probability of 0 or 1.
    """
    sampling, features, tuning = fit.sampling, fit.features, Tuning()
    weights = among * sampling.weights * (sampling.effective_size / sampling.weights.sum())
    centred = regressors - sampling.mean(regressors)[:, None]
    spread = sampling.mean(centred.square()).sqrt()
    varies = spread > 1e-10 * regressors.abs().amax(1)
    x = torch.cat([torch.ones_like(weights)[:, None], (centred / spread[:, None])[varies].T], 1)
    slight, firm = tuning.propensity_penalties
    penalty = torch.cat([x.new_full(x.shape[1:], slight), x.new_full(features.shape[1:], firm)])
    x = torch.cat([x, features], 1)
    return (x @ _ridge_logit(x, marked.double(), weights, penalty)).sigmoid()


def _ridge_logit(x: Tensor, y: Tensor, weights: Tensor, penalty: Tensor) -> Tensor:
    """Maximise the penalised likelihood by Newton's method, halving any step that overshoots."""

    def value(slopes: Tensor) -> Tensor:
        return weights @ logsigmoid((2 * y - 1) * (x @ slopes)) - penalty @ slopes**2 / 2

    def moments(rows: slice) -> tuple[Tensor, Tensor]:
        own = x[rows]
        p = (own @ slopes).sigmoid()
        scaled = own * (weights[rows] * p * (1 - p)).sqrt()[:, None]
        return own.T @ (weights[rows] * (y[rows] - p)), scaled.T @ scaled

    slopes = torch.zeros_like(penalty)
    slopes[0] = (weights @ y / weights.sum()).logit(1e-9)
    for _ in range(_MOST_STEPS):
        score, information = sum_chunks(moments, *x.shape)
        score = score - penalty * slopes
        step, before = torch.linalg.solve(information + penalty.diag(), score), value(slopes)
        if score @ step < 1e-4:
            return slopes + step
        while value(slopes + step) < before:
            step = step / 2
        slopes = slopes + step
    return slopes
