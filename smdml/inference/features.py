"""Functions of W that can express the error in θ(W).

None may be a function of the outcome, as θ̂ itself is: the correction would then be correlated
with the scores that it weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from smdml.inference.nuisances import HeldOut
from smdml.network.stack import Stack
from smdml.numerics import join_chunks
from smdml.tuning import Tuning

_SAMPLE_ROWS = 10_000
_KNOTS = 255

Features = Callable[[slice], Tensor]
#: An amplitude, and the input and frequency of each wave in a product.
Term = tuple[float, tuple[tuple[int, int], ...]]


def balancing_features(
    held_out: HeldOut,
    inverse: Stack,
    outputs: Tensor,
    tuning: Tuning,
    others: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Return the features (n, F) in float32, given the Λ networks' out-of-fold `outputs` (o, n).

    They are a constant, the outputs of the networks for Λ, the inputs, and cosines in the inputs
    that either network uses and in Λ's leading output, which is often a propensity score. Each
    block has a fixed mean squared norm, so a ridge penalty acts as a prior that favours its smooth
    members. Given the inputs and the outputs of `others`, it returns the same functions on those.
    """
    x, theta, n = held_out.units.x, held_out.networks.stack, len(held_out)
    most = max(tuning.unknowns // held_out.coordinates.varying, 20)
    sample, share = slice(None, n, 1 + n // _SAMPLE_ROWS), min(most / tuning.features, 1)
    sizes = torch.stack([stack.sensitivity(x[:, :: 1 + n // 300]) for stack in (theta, inverse)])
    hidden = max(tuning.hidden_importance / math.sqrt(n), tuning.least_importance)
    importance = (sizes / (sizes.amax(1, keepdim=True) + tuning.slight_use)).amax(0) + hidden
    rest = 2 + tuning.components + tuning.cosines
    lines = tuning.features - rest
    linear = importance.argsort(descending=True, stable=True)[
        : max(int(lines * share), most - rest)
    ]
    if others is not None:
        x, outputs = torch.cat([x, others[0]], 1), torch.cat([outputs, others[1]], 1)
    # A fold's own networks share the errors of its θ̂; all networks together are less noisy.
    leading = _components((outputs + inverse.together(x)) / 2, sample, tuning.components)
    inputs = torch.cat([x, leading[-1:] / leading[-1, :n].std().clamp_min(1e-6)])
    importance = torch.cat([importance, importance.new_ones(1)])
    cosines = _cosines(
        inputs, importance, sample, math.ceil(tuning.cosines * share), tuning.highest_frequency
    )

    def features(rows: slice) -> Tensor:
        constant = torch.full_like(x[:1, rows], 10.0)  # large, so that it is hardly penalised
        return torch.cat([constant, leading[:, rows], x[:, rows][linear], cosines(rows)]).T

    found = join_chunks(features, x.shape[1], 100, dim=0)
    blocks = found[:, 1 + len(leading) :].tensor_split([len(linear)], 1)
    for block, norm in zip(blocks, tuning.block_norms, strict=True):
        block -= block[sample].mean(0)
        block *= norm / block[sample].square().sum(1).mean().sqrt().clamp_min(1e-6)
    return found if others is None else found[n:]


def _components(block: Tensor, sample: slice, count: int) -> Tensor:
    """Return the leading principal components of `block` (o, n), the largest last."""
    values = block[:, sample]
    centre = values.mean(1, keepdim=True)
    variances, vectors = torch.linalg.eigh(
        torch.cov(values - centre).view(len(values), -1).double()
    )
    norm = variances[-count:].sum().clamp_min(1e-12).sqrt()
    loadings = (vectors[:, -count:].T / norm).float()
    return loadings @ (block - centre)


def _cosines(x: Tensor, importance: Tensor, sample: slice, count: int, highest: int) -> Features:
    """Return the `count` largest products of up to three waves, cos(πkuⱼ) · importanceⱼ / k.

    uⱼ is input j on [0, 1], half way between its value and its rank. Amplitudes that fall as 1/k
    suit functions with kinks and steps.
    """
    ordered = x[:, sample].sort(1).values
    levels = ((ordered.diff() > 0).sum(1) + 1).tolist()
    waves: list[Term] = [
        (size / k, ((j, k),))
        for j, size in enumerate((importance / importance.max()).tolist())
        for k in range(1, min(levels[j], highest + 1))
    ]
    terms = latest = waves = sorted(waves, reverse=True)[:count] or [(0.0, ((0, 0),))]
    for _ in range(2):
        products = [
            (0.5 * size * other, term + wave)
            for size, term in latest
            for other, wave in waves[:40]
            if wave[0][0] > term[-1][0]
        ]
        latest = sorted(products, reverse=True)[:count]
        terms = terms + latest
    terms = sorted(terms, reverse=True)[:count]
    used = sorted({wave for _, term in terms for wave in term})
    # A term of fewer than three waves is padded with the position of a row of ones.
    factors = torch.tensor([[*map(used.index, t), *[len(used)] * (3 - len(t))] for _, t in terms])
    inputs, which = torch.tensor([j for j, _ in used]).unique(return_inverse=True)
    frequencies = x.new_tensor([[math.pi * k] for _, k in used])
    knots = ordered[inputs][:, (2 * torch.arange(_KNOTS) + 1) * ordered.shape[1] // (2 * _KNOTS)]
    low, high = knots[:, 1:2], knots[:, -2:-1]

    def raw_waves(rows: slice) -> Tensor:
        values = x[:, rows][inputs].contiguous()
        ranks = torch.searchsorted(knots, values) + torch.searchsorted(knots, values, right=True)
        position = ((values - low) / (high - low + 1e-6)).clamp(0, 1)
        return torch.cos(frequencies * (position / 2).add(ranks, alpha=0.25 / _KNOTS)[which])

    spread, centre = torch.std_mean(raw_waves(sample), 1, keepdim=True)
    amplitudes = x.new_tensor([[size] for size, _ in terms])

    def cosines(rows: slice) -> Tensor:
        table = (raw_waves(rows) - centre) / spread.clamp_min(0.2)
        table = torch.cat([table, torch.ones_like(table[:1])])
        return amplitudes * table[factors[:, 0]] * table[factors[:, 1]] * table[factors[:, 2]]

    return cosines
