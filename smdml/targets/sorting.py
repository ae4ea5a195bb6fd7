"""The average effect in groups of rising predicted effect."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.design import Design
from smdml.design.columns import ColumnLike, Label
from smdml.exceptions import SpecificationError
from smdml.findings import Finding
from smdml.inference.learner import Learner
from smdml.inference.one_way import OneWay
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Hinted, Table
from smdml.targets import decisions
from smdml.targets.context import Context, Decision, Quantities
from smdml.targets.decisions import People, Reading
from smdml.targets.groups import Grouping, Groups
from smdml.targets.treatments import Treatment

#: A group needs so many observations for its interval, and there are at most so many groups.
_LEAST_ROWS, _MOST_GROUPS = 20, 100


@dataclass(frozen=True)
class Ranking(Decision):
    """Each row's group, and the predicted effects at which new rows are `cuts` into groups."""

    reading: Reading
    treatment: Treatment
    cuts: Tensor
    learner: Learner | None = None

    def assign(self, context: Context, people: People) -> pd.Series:
        own = self.treatment

        def decide(design: Design, theta: Tensor, _: Tensor) -> Tensor:
            effect = self.reading.effect(context, design, own)(theta, slice(None))[0]
            return 1 + torch.bucketize(effect, self.cuts)

        return people.decided(
            context, self.learner, self.reading, own.variable, (own.base, own.level), 0, decide
        )


def sorted_effects(
    context: Context,
    treatment: str,
    groups: int = 4,
    which: str | None = None,
    by: Groups = None,
    alt: Label = None,
    seed: int | None = None,
    **inputs: ColumnLike,
) -> Quantities:
    """Return the average effect in equal groups of rising predicted effect, and the gap.

    Each row's group is learnt from other rows, and the intervals are for the effects in those
    groups. So ``top - bottom`` tests whether there is heterogeneity that can be predicted.

    Parameters
    ----------
    treatment
        A 0/1 or two-level regressor, or one level of a category, such as ``"arm[T.b]"``.
    groups
        How many.
    alt
        The alternative or level whose probability is the outcome, where there are several.
    seed
        For the random draws in learning the groups; by default the fit's.
    which, by, **inputs
        As in `get_margeff`. The groups are those of the whole sample, also with `by`.
    """
    own, alt = decisions.one_treatment(context.design, treatment, alt)
    reading, design, text = Reading.of(context, which, alt, inputs)
    most = min(max(int(context.fit.sampling.counts.sum()) // _LEAST_ROWS, 2), _MOST_GROUPS)
    if not (isinstance(groups, int | np.integer) and 2 <= groups <= most):
        raise SpecificationError(f"groups={groups!r} must be a whole number from 2 to {most}.")
    decisions.refuse_absorbed(context, lambda fitted: reading.effect(context, design, own, fitted))
    grouping, effect = Grouping.of(context, by), reading.effect(context, design, own)
    folds = decisions.one_way(context, effect, seed)
    members, numbers = _sorted(folds, folds.on_pieces(effect)(folds.theta, slice(None))[0], groups)
    notes: list[str | Finding] = [
        f"The change in {text} from {own.label}, in groups that other rows predict."
    ]
    if decisions.same_for_all(context, lambda theta: effect(theta, slice(None))):
        found = grouping.average(effect).map(lambda value: _with_gap(value.expand(groups, -1)))
        notes.append(Finding("homogeneous", _SAME.format(own.label)))
    else:
        both = Table([folds.on_pieces(effect), lambda theta, _: torch.ones_like(theta[:1])])
        found = _means(decisions.judged(grouping, folds, Hinted(both, members)), groups)
    names = [*(f"group {k + 1}" for k in range(groups)), "top - bottom"]
    theta = decisions.learnt_theta(context, folds.learner, design)
    cuts = _cuts(effect(theta, slice(None))[0], context, groups)
    ranking = Ranking(folds.of_rows(numbers).numpy(), reading, own, cuts, folds.learner)
    return replace(grouping.table(found, names, "Sorted Effects", notes), decision=ranking)


_SAME = (
    "This model gives every row the same effect of {!r}, so the groups are drawn at random and "
    "their gap is zero by assumption. Let the effect vary, with '| W' or an interaction."
)


def _sorted(folds: OneWay, predicted: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Return each piece's share (g, m) in each group, and its group's number (m,), from 1.

    Each fold is cut at its own quantiles, since each has a predictor of its own. Ties are broken at
    random, but a piece that stands for many observations is shared among its ties' groups.
    """
    partition, generator = folds.partition, torch.Generator().manual_seed(folds.partition.seed)
    rounded = (1e6 * predicted / predicted.abs().max().clamp_min(1e-300)).round()
    shuffled = torch.randperm(len(rounded), generator=generator)
    order = shuffled[rounded[shuffled].argsort(stable=True)]
    numbers, shares = torch.zeros_like(order), predicted.new_zeros(groups, len(order))
    edges = torch.arange(groups)[:, None]
    for fold in partition.folds.codes.unique().tolist():
        own = order[partition.folds.codes[order] == fold]
        sizes = partition.weights[own] * (groups / partition.weights[own].sum())
        ends, places = sizes.cumsum(0), torch.rand(len(own), generator=generator)
        numbers[own] = 1 + (ends - places * sizes).long().clamp(0, groups - 1)
        first, beyond = (
            torch.searchsorted(rounded[own], rounded[own], right=r) for r in (False, True)
        )
        low, high = (ends - sizes)[first], ends[beyond - 1]
        shares[:, own] = ((high - edges).clamp(0, 1) - (low - edges).clamp(0, 1)) / (high - low)
    return (numbers == 1 + edges).double() if partition.rows is None else shares, numbers


def _means(sums: Statistic, groups: int) -> Statistic:
    """Divide each group's part in the mean effect by its share of the rows."""
    empty = sums.value.view(groups, 2, -1)[:, 1] <= 0

    def means(value: Tensor) -> Tensor:
        effects, shares = value.view(groups, 2, -1).unbind(1)
        return _with_gap(effects / shares.masked_fill(empty, 1))

    found = sums.map(means)
    return replace(found, lost=~found.sound | torch.cat([empty.ravel(), empty[0] | empty[-1]]))


def _with_gap(means: Tensor) -> Tensor:
    return torch.cat([means.ravel(), means[-1] - means[0]])


def _cuts(predicted: Tensor, context: Context, groups: int) -> Tensor:
    ordered, order = predicted.sort()
    below = context.fit.sampling.weights[order].cumsum(0)
    return ordered[torch.searchsorted(below, below[-1] * torch.arange(1, groups) / groups)]
