"""Each log-likelihood and its two derivatives, against the textbook formula in 120 digits."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import torch

from smdml.families import (
    binary,
    choice,
    corners,
    count,
    extreme,
    normal,
    ordered,
    positive,
    selection,
)
from smdml.likelihood.derivatives import index_derivatives

INF = float("inf")


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def between(cdf, a, b):
    return mp.log(cdf(-a) - cdf(-b) if a > 0 else cdf(b) - cdf(a))


def interval(y, mean, log_sigma):
    a, b = ((limit - mean) / mp.exp(log_sigma) for limit in y)
    return mp.log(mp.npdf(a)) - log_sigma if y[0] == y[1] else between(mp.ncdf, a, b)


def tobit(y, *eta):
    value, left, right = y
    return interval([-INF if value <= left else value, INF if value >= right else value], *eta)


def poisson(y, log_mean):
    return y[0] * log_mean - mp.exp(log_mean) - mp.loggamma(y[0] + 1)


def negative_binomial(y, log_mean, log_alpha):
    r, mean = mp.exp(-log_alpha), mp.exp(log_mean)
    ways = mp.loggamma(y[0] + r) - mp.loggamma(r) - mp.loggamma(y[0] + 1)
    return ways + r * mp.log(r / (r + mean)) + y[0] * mp.log(mean / (r + mean))


def inflated(y, log_mean, odds):
    return mp.log(logistic(odds) * (y[0] == 0) + logistic(-odds) * mp.exp(poisson(y, log_mean)))


def gamma(y, log_mean, log_shape):
    k, scale, value = mp.exp(log_shape), mp.exp(log_mean - log_shape), mp.exp(y[0])
    return (k - 1) * y[0] - value / scale - mp.loggamma(k) - k * mp.log(scale)


def beta(y, odds, log_precision):
    a, b = (mp.exp(log_precision) * logistic(sign * odds) for sign in (1, -1))
    kernel = (a - 1) * mp.log(logistic(y[0])) + (b - 1) * mp.log(logistic(-y[0]))
    return kernel + mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)


def weibull(y, mean, log_sigma):
    shape, ratio = mp.exp(-log_sigma), mp.exp(y[0] - mean)
    return y[1] * mp.log(shape / mp.exp(mean) * ratio ** (shape - 1)) - ratio**shape


def gumbel(y, mean, log_sigma):
    z = (y[0] - mean) / mp.exp(log_sigma)
    return -z - mp.exp(-z) - log_sigma


def selected(y, mean, index, log_sigma, atanh_rho):
    z, rho = (y[1] - mean) / mp.exp(log_sigma), mp.tanh(atanh_rho)
    seen = mp.npdf(z) / mp.exp(log_sigma) * mp.ncdf((index + rho * z) / mp.sqrt(1 - rho**2))
    return mp.log(seen if y[0] else mp.ncdf(-index))


def two_part(y, log_mean, odds, log_shape):
    return mp.log(logistic((2 * y[0] - 1) * odds)) + y[0] * gamma(y[1:], log_mean, log_shape)


def fraction(y, odds):
    return y[0] * mp.log(logistic(odds)) + (1 - y[0]) * mp.log(logistic(-odds))


def levels(cdf):
    def loglike(y, index, *cuts):
        edges = [-INF, *cuts, INF]
        return between(cdf, edges[int(y[0])] - index, edges[int(y[0]) + 1] - index)

    return loglike


def nested(y, a, b, c, dissimilarity):
    inclusive = mp.log(mp.exp(a / dissimilarity) + mp.exp(b / dissimilarity))
    within = [v / dissimilarity + (dissimilarity - 1) * inclusive for v in (a, b)]
    return [*within, c][int(y[0])] - mp.log(mp.exp(dissimilarity * inclusive) + mp.exp(c))


FAR = [-200, -30, -0.5, 0, 4, 30, 200]
BITS, COUNTS, THREE = [[0], [1]], [[0], [1], [7], [300]], [[0], [1], [2]]
BRACKETS = [[-INF, 0], [1, INF], [0, 1], [2, 2], [1, 1 + 2**-13], [1, 1 + 2**-4]]
#: The family, its formula, outcomes, and the values of each index.
CASES = [
    (binary.BinaryLogit(), lambda y, e: mp.log(logistic((2 * y[0] - 1) * e)), BITS, [FAR]),
    (binary.BinaryProbit(), lambda y, e: mp.log(mp.ncdf((2 * y[0] - 1) * e)), BITS, [FAR]),
    (normal.CensoredNormal(), tobit, [[0, 0, INF], [1, 0, 3], [3, -INF, 3]], [FAR, [0, 2]]),
    (normal.IntervalNormal(), interval, BRACKETS, [FAR, [0, 2, 9]]),
    (count.PoissonCount(), poisson, COUNTS, [[-200, -5, 1, 30]]),
    (
        count.NegativeBinomialCount(),
        negative_binomial,
        COUNTS,
        [[-60, -5, 1, 6, 30], [-60, -25, -12, -8, -3, 0, 4, 25]],
    ),
    (count.InflatedPoissonCount(), inflated, COUNTS, [[-60, 0, 3, 9], FAR]),
    (positive.GammaAmount(), gamma, [[-20], [0.25], [9]], [[-9, 0, 0.25, 30], [-20, 0, 3.5, 9]]),
    (positive.BetaShare(), beta, [[-25], [0.5], [25]], [[-60, -3, 0.5, 40], [-20, 0, 3.5, 7]]),
    (selection.SelectedNormal(), selected, [[0, 0], [1, 2]], [[-9, 1], [-30, 4], [0], [-2, 0.5]]),
    (corners.HurdleGamma(), two_part, [[0, 0], [1, 9]], [[-9, 30], [-200, 4], [0, 3.5]]),
    (corners.LogitShare(), fraction, [[0], [0.25], [1]], [FAR]),
    (extreme.WeibullTime(), weibull, [[0, 0], [2, 1]], [[-20, 0, 200], [-1, 0, 3]]),
    (extreme.GumbelMaximum(), gumbel, [[0], [2]], [[-200, 0, 20], [-1, 0, 3]]),
    (ordered.OrderedLogistic(3), levels(logistic), THREE, [FAR, [-1], [-0.875, 2]]),
    (ordered.OrderedNormal(3), levels(mp.ncdf), THREE, [FAR, [-1], [-0.875, 2]]),
    (
        choice.NestedChoice(((0, 1), (2,))),
        nested,
        [[j, 1, 1, 1] for j in range(3)],
        [[-200, 0.5, 30], [0], [-30, 1], [0.125, 1, 3]],
    ),
]


def exact(formula, y, eta):
    def f(*indices):
        return formula([mp.mpf(value) for value in y], *indices)

    units = np.eye(len(eta), dtype=int)
    with mp.workdps(120):
        at, step = [mp.mpf(value) for value in eta], mp.mpf(10) ** -25

        def moved(direction):
            return f(*(x + step * int(d) for x, d in zip(at, direction, strict=True)))

        def second(a, b):
            return (moved(a + b) - moved(a - b) - moved(b - a) + moved(-a - b)) / (4 * step**2)

        score = [(moved(a) - moved(-a)) / (2 * step) for a in units]
        return np.array([f(*at), *score, *(second(a, b) for a in units for b in units)], float)


def computed(family, y, eta, dtype):
    y, eta = (torch.tensor(values, dtype=dtype)[:, None] for values in (y, eta))
    parts = index_derivatives(family, y, eta, torch.ones(1, dtype=dtype))
    return torch.cat([part.ravel() for part in parts]).double().numpy()


@pytest.mark.parametrize("case", CASES, ids=lambda case: type(case[0]).__name__)
def test_value_and_derivatives_hold_in_the_tails(case):
    family, formula, outcomes, grids = case
    for y, eta in itertools.product(outcomes, itertools.product(*grids)):
        truth = exact(formula, y, eta)
        for dtype, tolerance in [(torch.float64, 1e-8), (torch.float32, 1e-2)]:
            found = computed(family, y, eta, dtype)
            np.testing.assert_allclose(
                found, truth, tolerance, tolerance, err_msg=f"{y=} {eta=} {dtype}"
            )


@pytest.mark.parametrize("log_alpha", [-15, -25, -35])
def test_the_negative_binomial_keeps_relative_precision_near_the_poisson(log_alpha):
    y, eta = [7], [1, log_alpha]
    found = computed(count.NegativeBinomialCount(), y, eta, torch.float64)
    np.testing.assert_allclose(found, exact(negative_binomial, y, eta), rtol=1e-8)


@pytest.mark.parametrize("scale", [-25.0, -2.0, 0.0, 3.0])
@pytest.mark.parametrize(
    "family", [count.NegativeBinomialCount(), positive.GammaAmount(), positive.BetaShare()]
)
def test_a_constant_scale_in_many_rows_gives_what_few_rows_do(family, scale):
    rng, n = np.random.default_rng(0), 6000
    y = torch.tensor(rng.poisson(rng.exponential(4, (1, n))), dtype=torch.float64)
    eta, weights = torch.tensor(np.stack([rng.normal(size=n), np.full(n, scale)])), y[0] + 1
    whole = index_derivatives(family, y, eta, weights)
    halves = (slice(n // 2), slice(n // 2, n))
    first, second = (index_derivatives(family, y[:, r], eta[:, r], weights[r]) for r in halves)
    np.testing.assert_allclose(whole[0], first[0] + second[0], rtol=1e-12)
    for k in (1, 2):
        np.testing.assert_allclose(whole[k], torch.cat([first[k], second[k]], -1), 1e-9, 1e-20)
