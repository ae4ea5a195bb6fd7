"""What weak instruments rule out: the numbers that have no valid interval, and why."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from smdml.design.wording import listing
from smdml.exceptions import IdentificationError
from smdml.inference.debiased import DebiasedFit
from smdml.inference.relevance import Strength, f_statistics, is_measurable, staged
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Target
from smdml.likelihood.rows import regressors
from smdml.targets.context import Context
from smdml.tuning import Tuning


def at_stake(context: Context) -> Tensor:
    """Mark the parameters (p,) that only the instruments tell apart: the index's free ones."""
    likelihood, limits = staged(context.fit), context.fit.constraints
    marked = np.zeros(len(limits.low), bool)
    if not limits.fixed[likelihood.endogenous].all():
        marked[regressors(likelihood.second).positions] = marked[list(likelihood.controls)] = True
    return torch.from_numpy(marked & ~limits.fixed)


def least_f(context: Context) -> tuple[float, str]:
    """Return the lowest conditional F, and a clause that states it."""
    stage, values = context.model.design.first_stage, f_statistics(context.fit)[1]
    assert stage is not None
    value, name = min(zip(values, stage.names, strict=True))
    if not is_measurable(context.fit.sampling, len(stage.excluded)):
        return value, f"{len(stage.excluded)} instruments are too many for so few clusters"
    kind = "conditional " * (len(values) > 1) + "first-stage F"
    return value, f"the {kind} of {name!r} is {value:.3g}"


def weak_on_average(context: Context) -> str:
    """Return why the instruments are too weak for any Wald interval; empty if they are not."""
    value, clause = least_f(context)
    if value >= Tuning.weak_f or not at_stake(context).any():
        return ""
    likelihood = staged(context.fit)
    remedy = (
        "Find a stronger instrument, or fit ols with one endogenous regressor, whose "
        "anderson_rubin() holds however weak they are."
    )
    if likelihood.structural and len(likelihood.first) == 1:
        remedy = "Report anderson_rubin(), which holds however weak they are."
    return (
        f"Weak instruments: {clause}. Under an F of {Tuning.weak_f:g}, no interval from a "
        f"standard error is valid for the regressors or for what depends on them. {remedy}"
    )


def local_strength(context: Context) -> Strength | None:
    """Return each row's first stage, if an endogenous coefficient needs it to be strong there."""
    fit = context.fit
    varies = fit.constraints.varying[staged(fit).endogenous.numpy()].any()
    return Strength.of(fit) if isinstance(fit, DebiasedFit) and varies else None


def weak_in_part(context: Context, part: Tensor) -> str:
    """Return what is said of an instrument that is weak in the `part` (n,) of the rows."""
    instruments, likelihood = context.model.design.recipe.instruments, staged(context.fit)
    assert instruments is not None
    share, terms = float(context.fit.sampling.mean(part.double())), list(instruments.endogenous)
    compliers = "the compliers' effect"
    if likelihood.structural:
        compliers += f', treatment_effect({terms[0]!r}, among="compliers"),'
    return (
        f"The instruments are weak in part of W: in about {share:.0%} of the rows they hardly move "
        f"{listing(terms)}, so E[theta(W)] has no valid interval. Assume one coefficient for all W "
        f"with constant={terms}, or leave those rows out with subset=. With a binary instrument "
        f"and treatment, {compliers} needs no such strength."
    )


def require_strength(context: Context) -> None:
    """Raise unless the instruments are strong at every W, as a number for other rows needs."""
    if reason := weak_on_average(context):
        raise IdentificationError(reason)
    if strength := local_strength(context):
        every = torch.ones_like(strength.predicted, dtype=torch.bool)
        if (part := strength.weak_part(every)) is not None:
            raise IdentificationError(weak_in_part(context, part))


def guarded(
    context: Context, found: Statistic, basis: Tensor | None, f: Target | None = None
) -> Statistic:
    """Return an average on a `basis`, lost wherever it rests on weak instruments.

    Given the target `f`, its numbers that depend on nothing that is `at_stake` are spared.
    """
    if context.model.design.first_stage is None:
        return found
    count = 1 if basis is None else len(basis)
    reasons = [weak_on_average(context)] * count
    if not reasons[0] and (strength := local_strength(context)):
        every = torch.ones_like(strength.predicted, dtype=torch.bool)
        if basis is not None and (basis.sum(0) <= 1).all() and (basis == basis**2).all():
            reasons = [_in_group(context, strength, rows > 0) for rows in basis]
        elif (part := strength.weak_part(every)) is not None:
            reasons = [weak_in_part(context, part)] * count
    if not any(reasons):
        return found
    depends = torch.ones(len(found.value) // count, dtype=torch.bool)
    if f is not None:
        depends = (context.fit.plugged_in(f, None)[1][:, at_stake(context)] != 0).any(1)
    lost = (torch.tensor([*map(bool, reasons)])[:, None] & depends).ravel()
    if lost.all():
        raise IdentificationError(reasons[0])
    return replace(found, lost=lost | ~found.sound)


def _in_group(context: Context, strength: Strength, rows: Tensor) -> str:
    if strength.is_weak(rows):
        return (
            "Weak instruments: the groups are too small to show a first-stage F of "
            f"{Tuning.weak_f:g} in each. Use fewer and larger groups."
        )
    part = strength.weak_part(rows)
    return "" if part is None else weak_in_part(context, part)
