"""Market shares, willingness to pay and welfare."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from smdml.design import counterfactual, new_design
from smdml.design.columns import ArrayLike, ColumnLike
from smdml.design.lending import Like
from smdml.design.new_data import outside_range
from smdml.design.wording import count, pick
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.findings import LOST, Finding
from smdml.inference.statistic import Statistic
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.quantity import Target, parameters
from smdml.targets.coefficients import (
    coefficient,
    coefficient_name,
    mean_coefficients,
    mean_ratios,
    money_sign,
    surplus,
)
from smdml.targets.context import Context, Quantities
from smdml.targets.groups import Grouping, Groups
from smdml.targets.outcomes import difference, in_money, outcome, with_zeros
from smdml.targets.populations import People, among, not_by_chance

#: A price coefficient under this share of its average is near zero.
_NEAR_ZERO = 0.1
#: Below this z, the ratio's exact 95% confidence set (Fieller's) is unbounded.
_LEAST_Z = 1.96
#: Fewer rows than this, in number or as a share, are the tail of θ̂'s noise and give no test.
_FEW_ROWS, _FEW_SHARE = 30, 0.05


def shares(
    context: Context,
    new_data: ArrayLike | None = None,
    change: bool = False,
    by: Groups = None,
    avail: ArrayLike | None = None,
    *,
    like: Like = None,
    population: People = None,
    population_weights: ColumnLike | None = None,
) -> Quantities:
    """Return average choice probabilities, a row an alternative.

    Parameters
    ----------
    new_data
        The same cases, facing other attributes or availability. On long data, leave out an
        alternative's rows to withdraw it.
    change
        Whether to give the change from the fitted data to `new_data`.
    by
        Groups, as in `by`.
    avail
        The new availability, for a model built from packed arrays.
    like
        New alternatives, each with the fitted one whose constant and nest it borrows:
        ``{"tram": "bus"}``. The data hold their attributes; in packed arrays they come last.
    population
        Other people to average over, who are held fixed: data like the fit's, without the outcome.
        `new_data` and `by` then refer to them. With arrays, ``exog``, ``(exog, w)``, or a dict of
        the arrays that `predict` takes.
    population_weights
        Their weights; by default the column of the fit's weights, if they have it.
    """
    chosen = next((o for o in context.model.outcomes.values() if o.method == "probabilities"), None)
    if chosen is None:
        raise SpecificationError(f"{context.model.title} has no alternatives, and so no shares.")
    if chosen.refusal:
        raise SpecificationError(chosen.refusal)
    if new_data is None and (change or avail is not None):
        raise SpecificationError("change=True and avail= need new_data.")
    if like and new_data is None and population is None:
        raise SpecificationError("like= needs new_data, with the new alternative's attributes.")
    own = like if new_data is None else None
    context = among(context, population, population_weights, like=own)
    grouping, f = Grouping.of(context, by), outcome(context.likelihood, chosen.method)
    title = "Shares"
    notes: list[str | Finding] = []
    if new_data is not None:
        likelihood, notes = _facing(context, new_data, avail, like)
        new, old = outcome(likelihood, chosen.method), with_zeros(f, len(like or ()))
        f, title = (difference(new, old), "Changes in Shares") if change else (new, "New Shares")
    labels, title = [*chosen.labels, *map(str, like or ())], f"{context.model.title} {title}"
    found = grouping.table(grouping.average(f), labels, title, [*_borrowed(like), *notes])
    return context.reported(found)


def wtp(
    context: Context, attribute: str | list[str], price: str, kind: str = "ratio", by: Groups = None
) -> Quantities:
    """Return the willingness to pay for one more unit of `attribute`, in the units of `price`.

    Both are names of coefficients. ``kind="ratio"`` gives −E[β_attribute] / E[β_price], and
    ``kind="mean"`` gives E[−β_attribute / β_price], which needs β_price clear of zero. The means
    are over W and any random tastes. `by` takes groups, as in `by`.
    """
    given = [attribute] if isinstance(attribute, str) else list(attribute)
    *positions, money = (coefficient(context, name) for name in [*given, price])
    *names, price = (coefficient_name(context, k) for k in [*positions, money])
    grouping, kind = Grouping.of(context, by), pick([kind], ["ratio", "mean"])[0]
    notes: list[str | Finding] = [f"The average of -coefficient / {price}."]
    if kind == "mean" and (ratios := mean_ratios(context, positions, money)):
        estimate = grouping.over_people(ratios)
    elif kind == "mean":
        utility, emphasis = mean_coefficients(context, positions), context.fit.likelihood.emphasis
        estimate, extrapolated = _in_money(grouping, utility, price, emphasis)
        notes += extrapolated
    else:
        means = grouping.over_people(mean_coefficients(context, [*positions, money]))
        size = grouping.size
        means = Statistic.join([means[:-size], _check_average(means[-size:], price)])
        estimate = means.map(lambda value: -(value[:-size].view(-1, size) / value[-size:]).ravel())
        notes = [f"Minus the average coefficient, over the average coefficient of {price}."]
        if context.fit.likelihood.tastes is not None:
            notes.append("Where that coefficient varies, this is not the mean: see kind='mean'.")
    if others := [other for name in [*names, price] for other in _also_in(context, name)]:
        notes.append(
            Finding(
                "interaction", f"This ratio leaves out {others}. To include them, use estimate(f)."
            )
        )
    return grouping.table(estimate, names, "Willingness to Pay", notes)


def welfare(
    context: Context,
    new_data: ArrayLike,
    price: str,
    by: Groups = None,
    avail: ArrayLike | None = None,
    *,
    like: Like = None,
    population: People = None,
    population_weights: ColumnLike | None = None,
) -> Quantities:
    """Return the mean change in consumer surplus per case, in the units of `price`.

    That is E[(logsum(new_data) − logsum(data)) / −β_price(W)] (Small and Rosen, 1981), which
    takes utility to be linear in money. The other arguments are as in `shares`.
    """
    if "logsum" not in context.model.outcomes:
        raise SpecificationError(
            f"{context.model.title} has no log-sum, and so no welfare measure. That takes a "
            "choice model, in which a panel's unit goes in mundlak=, not absorb=."
        )
    position = coefficient(context, price)
    price, sign = coefficient_name(context, position), money_sign(context, position)
    if others := _also_in(context, price):
        raise SpecificationError(
            f"{price!r} also enters {others}, so its coefficient is not the value of money. "
            "Put what it interacts with behind the bar instead."
        )
    context = among(context, population, population_weights)
    grouping = Grouping.of(context, by)
    likelihood, notes = _facing(context, new_data, avail, like)
    gain = difference(
        *(surplus(context, own, position) for own in (likelihood, context.likelihood))
    )
    estimate, extrapolated = (
        (grouping.average(gain), []) if sign else _in_money(grouping, gain, price)
    )
    if (sign or context.fit.coefficients.value[position]) > 0:
        notes.append(
            Finding(
                "price",
                f"The coefficient of {price!r} is positive, so paying more counts as a gain and "
                "the sign of this change is reversed. Check that it is a price, and exogenous.",
            )
        )
    meaning = f"The mean change in the log-sum, in the units of {price}."
    notes = [meaning, *_borrowed(like), *extrapolated, *notes]
    return context.reported(
        grouping.table(estimate, ["welfare"], "Change in Consumer Surplus", notes)
    )


def _borrowed(like: Like) -> list[str]:
    return [
        f"{new!r} borrows the constant, the coefficients and any nest of {lender!r}. The interval "
        "takes that assumption as true."
        for new, lender in (like or {}).items()
    ]


def _facing(
    context: Context, new_data: ArrayLike, avail: ArrayLike | None, like: Like
) -> tuple[Likelihood, list[str | Finding]]:
    """Return the likelihood of the context's cases on `new_data`, and any warning."""
    design = context.design
    if design.alternatives or like:
        changed = counterfactual(design, new_data, avail, like).design
        likelihood = context.likelihood_of(changed)
        outside = outside_range(context.model.design, changed)
    else:
        likelihood, outside = _same_choosers(context, new_data)
    if design is not context.model.design:
        outside = not_by_chance(outside, context.model.design)
    if not outside:
        return likelihood, []
    where = ", ".join(
        f"{name!r} in {count(round(share * len(design)), 'case')}"
        for name, share in outside.items()
    )
    return likelihood, [
        Finding("extrapolation", f"The new data go outside the range that was fitted: {where}.")
    ]


def _same_choosers(context: Context, new_data: ArrayLike) -> tuple[Likelihood, dict[str, float]]:
    """Match data that have a row a chooser, as multinomial and ordered models do."""
    design = context.design
    new = new_design(design, new_data).design
    rows = np.arange(len(new))
    if not new.index.equals(design.index):
        rows = new.index.get_indexer(design.index) if new.index.is_unique else np.array([-1])
    if (rows < 0).any():
        raise DataError("new_data must hold every fitted row, complete and under its own index.")
    if design.w is not None and new.w is not None and not np.allclose(new.w[:, rows], design.w):
        raise DataError("new_data may change the regressors, but not the characteristics in W.")
    fitted = context.model.design if len(context.model.design) else design
    seen, now = fitted.regressors.values[0], new.regressors.values[0][:, rows]
    beyond = ((now < seen.min(1, keepdims=True)) | (now > seen.max(1, keepdims=True))).mean(1)
    outside = {name: x for name, x in zip(design.regressors.names, beyond, strict=True) if x}
    return context.model.likelihood_of(new)[torch.from_numpy(rows)], outside


def _also_in(context: Context, name: str) -> list[str]:
    """Return the other parameters whose terms hold `name`, such as ``price:income``."""
    terms, variables = context.model.parameters.terms, context.design.term_variables
    position = coefficient(context, name)
    own = next(term for term, positions in terms.items() if position in positions)
    shared = set(variables.get(own, ()))
    others = [term for term, used in variables.items() if term != own and shared & set(used)]
    return [context.names[k] for term in others for k in terms.get(term, ())]


def _in_money(
    grouping: Grouping, utility: Target, price: str, emphasis: Tensor | None = None
) -> tuple[Statistic, list[str]]:
    """Average `utility` over the price coefficient, but not over values that are only noise.

    One person's θ̂ is some ten times as noisy as the average. Within that distance of zero, 1/θ̂ is
    too curved to be corrected, so the ratio is extrapolated. The distance vanishes as rows grow.
    """
    fit, k = grouping.context.fit, grouping.context.position(price)
    _check_average(fit.coefficients[k : k + 1], price)
    mean, error = float(fit.coefficients.value[k]), float(fit.coefficients.error[k])
    least = math.copysign(min(10 * error, abs(mean) / 3), mean)
    indifferent = _indifferent(grouping, price, mean)
    found = grouping.average(in_money(utility, k, least), emphasis)
    lost = ~found.sound | indifferent.repeat(len(found.value) // grouping.size)
    near = int((fit.theta[k] / least < 1).sum())
    note = f"The ratio is extrapolated in {count(near)}, where {price} does not reach {least:.3g}."
    return replace(found, lost=lost), [note] * (near > 0)


def _indifferent(grouping: Grouping, price: str, mean: float) -> Tensor:
    """Mark the groups that hold people who truly ignore the price; raise if all of them do.

    θ̂ may come near zero by noise alone. So the debiased coefficient of those rows is tested.
    """
    fit, k = grouping.context.fit, grouping.context.position(price)
    near = fit.theta[k] / mean < _NEAR_ZERO
    groups = torch.ones_like(fit.theta[:1]) if grouping.basis is None else grouping.basis
    basis, counts = groups * near, fit.sampling.counts
    marked = basis @ counts >= (_FEW_SHARE * groups @ counts).clamp_min(_FEW_ROWS)
    if fit.constraints.high[k] < 0 or fit.constraints.low[k] > 0 or not marked.any():
        return torch.zeros_like(marked)
    relative = fit.average(parameters([k]), basis[marked]).map(lambda value: value / mean)
    marked[marked.clone()] = relative.value + _LEAST_Z * relative.error < 1 / 3
    if marked.all():
        raise IdentificationError(
            f"This divides by the coefficient of {price!r}, which is truly near zero or beyond it "
            f"in {count(int(near.sum()))}: there it is {mean * relative.value[0]:.3g}, against "
            f"{mean:.3g} on average. Set those people apart with by=, refit with "
            f"constant=[{price!r}], or ask for wtp(kind='ratio')."
        )
    return marked


def _check_average(average: Statistic, price: str) -> Statistic:
    """Return the price's `average`, lost wherever it may be zero; raise if that is everywhere."""
    value, error = average.value, average.error
    if not average.sound.any():
        raise IdentificationError(f"No valid interval exists for {price!r}: {LOST}")
    if (weak := value.abs() <= _LEAST_Z * error).all():
        raise IdentificationError(
            f"This divides by the coefficient of {price!r}, whose average is near zero: "
            f"{value[0]:.3g}, with a standard error of {error[0]:.3g}. No finite interval is "
            "valid. It needs more data, larger groups, or a value given in fixed=."
        )
    return replace(average, lost=weak)
