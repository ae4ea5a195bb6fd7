"""The value of a rule for whom to treat."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.design import Design, lookup
from smdml.design.columns import ColumnLike, Label
from smdml.design.layouts import Long
from smdml.design.source import Source
from smdml.exceptions import DataError, SpecificationError
from smdml.findings import Finding
from smdml.inference.learner import Learner
from smdml.inference.propensity import propensity
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Hinted, Target
from smdml.targets import decisions
from smdml.targets.context import Context, Decision, Quantities
from smdml.targets.decisions import Kept, People, Reading
from smdml.targets.groups import Grouping, Groups
from smdml.targets.treatments import Treatment

#: A rule is related to something if the z of their correlation given W passes this.
_CLEAR_Z = 4.0
#: It is taken to be made from the outcome if that correlation with the scores passes this too.
_STRONG = 0.5
#: A modest one is enough if this share of all the outcomes lies beyond those of its rows.
_MODEST, _MISSED = 0.15, 0.25


@dataclass(frozen=True)
class Rule(Decision):
    """Each row's 0 or 1. `given` is the user's column, True for an array, and False if learnt."""

    reading: Reading
    treatment: Treatment
    cost: Kept
    worth: float
    given: str | bool
    learner: Learner | None = None

    def assign(self, context: Context, people: People) -> pd.Series:
        own = self.treatment
        if self.given is True:
            raise SpecificationError("The rule was given as an array, so it knows no other rows.")
        if self.given:
            source = Source.of_frame(people.data)
            if isinstance(layout := context.model.design.recipe.layout, Long):
                source = layout.cases(source)
            return pd.Series(source.fetch(self.given, "rule").binary(), source.index)

        def decide(design: Design, theta: Tensor, cost: Tensor) -> Tensor:
            return self.gain(context, design, cost)(theta, slice(None))[0] > 0

        stand_ins = own.base, own.level
        return people.decided(
            context, self.learner, self.reading, own.variable, stand_ins, self.cost, decide
        )

    def gain(self, context: Context, design: Design, cost: Tensor, fitted: bool = False) -> Target:
        """Return what treating a row adds, net of its `cost`."""
        effect = self.reading.effect(context, design, self.treatment, fitted)
        paid = cost * torch.from_numpy(self.treatment.variable.cases(design))
        return lambda theta, rows: self.worth * effect(theta, rows) - paid[rows]


def policy_value(
    context: Context,
    treatment: str,
    cost: ColumnLike = 0,
    rule: ColumnLike | None = None,
    which: str | None = None,
    by: Groups = None,
    alt: Label = None,
    worth: float = 1.0,
    seed: int | None = None,
    **inputs: ColumnLike,
) -> Quantities:
    """Return the mean gain over treating no one: of treating everyone, and of a rule.

    A row gains `worth` times its effect, less `cost`. The rule that is learnt treats a row if other
    rows predict that it gains. The interval is for the value of that rule, not of the best one.

    Parameters
    ----------
    treatment, alt, seed
        As in `sorted_effects`.
    cost
        Of treating one row: a number, or a column.
    rule
        Your own rule in place of a learnt one: a 0/1 column, set without sight of these outcomes.
    worth
        Of one unit of the outcome, in the units of `cost`. It is negative for a harm.
    which, by, **inputs
        As in `get_margeff`.
    """
    own, alt = decisions.one_treatment(context.design, treatment, alt)
    reading, design, text = Reading.of(context, which, alt, inputs)
    if not (isinstance(worth, Real) and math.isfinite(worth) and worth):
        raise SpecificationError(f"worth={worth!r} must be a finite number other than zero.")
    given = rule if isinstance(rule, str) else rule is not None
    decision = Rule(None, reading, own, decisions.kept(cost), float(worth), given)
    grouping, paid = Grouping.of(context, by), decisions.costs(design, own.variable, cost)
    gain = decision.gain(context, design, paid, fitted=True)
    everyone, findings = grouping.average(gain), list[Finding]()
    if rule is None:
        decisions.refuse_absorbed(context, lambda x: decision.gain(context, design, 0 * paid, x))
        treats, targeted, learner = _learnt(grouping, decision.gain(context, design, paid), seed)
        decision = replace(decision, learner=learner)
    else:
        treats = _read(design, rule)
        apart, findings = _examined(context, own, treats)
        product = Hinted(gain, treats[None])
        # A rule that follows the treatment is no function of W, so its gradient must be smoothed.
        targeted = grouping.average(product if apart else lambda *given: product(*given))
    if treats.all():
        targeted = everyone
    found = Statistic.join([everyone, targeted])
    found = found.map(lambda value: torch.cat([value, value.view(2, -1).diff(dim=0)[0]]))
    times, less = "" if worth == 1 else f"{worth:g} times ", decision.cost
    notes = [
        f"The mean over all rows of {times}the change in {text} from {own.label}, less the cost"
        + (
            "." if less is None else f" of {less:g}." if isinstance(less, float) else f" in {less}."
        ),
        f"{'Your rule' if given else 'The rule, learnt from other rows,'} treats "
        f"{float(context.fit.sampling.mean(treats)):.1%} of them.",
    ]
    names = ["everyone", "targeted", "difference"]
    table = grouping.table(found, names, "Value of a Treatment Rule", [*notes, *findings])
    return replace(table, decision=replace(decision, values=treats.long().numpy()))


def _learnt(
    grouping: Grouping, gain: Target, seed: int | None
) -> tuple[Tensor, Statistic, Learner | None]:
    """Return whom the one-way folds treat, (n,), the value of that, and their learner."""
    folds = decisions.one_way(grouping.context, gain, seed)
    on_pieces = folds.on_pieces(gain)
    treats = (on_pieces(folds.theta, slice(None)) > 0).double()
    value = decisions.judged(grouping, folds, Hinted(on_pieces, treats))
    return folds.of_rows(treats[0]), value, folds.learner


def _read(design: Design, rule: ColumnLike) -> Tensor:
    """Return the user's rule, (n,), unless it is a cut of the outcome."""
    column = lookup(design, rule, "rule").column
    treats = column.binary() == 1
    for outcome in design.outcomes if 0 < treats.sum() < len(treats) else ():
        inside, outside = outcome.values[treats], outcome.values[~treats]
        if inside.min() > outside.max() or inside.max() < outside.min():
            raise DataError(_uses_outcome(f"is a cut of the outcome {outcome.name!r}"))
    return torch.from_numpy(treats).double()


def _examined(context: Context, own: Treatment, treats: Tensor) -> tuple[bool, list[Finding]]:
    """Say whether a rule is unrelated to the treatment given W, and if it predicts the outcome."""
    fit, design = context.fit, context.design
    if treats.min() == treats.max():
        return True, []
    treated, every = own.rows_at(design, own.level), torch.ones_like(treats, dtype=torch.bool)
    surprise = treats - propensity(fit, treats, every, own.controls(design))
    scores = fit.likelihood.score_obs(fit.point)
    assigned = treated.double() - propensity(fit, treated, every, own.controls(design))
    (_, follows), *others = _correlations(context, surprise, torch.cat([assigned[None], scores]))
    related = [size for size, clear in others if clear]
    if max(related, default=0) > (_MODEST if _truncates(design, treats) else _STRONG):
        raise DataError(_uses_outcome(f"follows the residuals ({max(related):.0%} correlated)"))
    text = (
        "The rule predicts the outcome beyond what the model does. If it was made from the "
        "outcome, its value is invalid. Otherwise, add what it rests on to the model."
    )
    return not follows, [Finding("rule", text)] * bool(related)


def _truncates(design: Design, treats: Tensor) -> bool:
    """Say whether the rows on one side of a rule miss much of one end of the outcome's range."""
    for outcome in design.outcomes:
        for side in (treats.numpy() == 0, treats.numpy() == 1):
            own, values = outcome.values[side], outcome.values
            if max((values < own.min()).mean(), (values > own.max()).mean()) > _MISSED:
                return True
    return False


def _correlations(context: Context, one: Tensor, others: Tensor) -> Iterator[tuple[float, bool]]:
    """Yield the size of each correlation, and whether it is beyond chance."""
    sampling = context.fit.sampling
    others = others - sampling.mean(others)[:, None]
    products = one * others
    means = sampling.mean(products)
    errors = sampling.root(products - means[:, None]).norm(dim=1)
    # Against the variance of a coin, since what is left of a rule of W is next to nothing.
    scale = (sampling.mean(others**2) * sampling.mean(one**2).clamp_min(0.01)).sqrt()
    sizes = (means / scale).abs().nan_to_num()
    clear = (means.abs() > _CLEAR_Z * errors) & (sizes > 1 / np.sqrt(sampling.effective_size))
    return zip(sizes.tolist(), clear.tolist(), strict=True)  # type: ignore[return-value]


def _uses_outcome(how: str) -> str:
    return (
        f"The rule {how}. A rule that uses the outcome cannot be applied beforehand, and has no "
        "valid value. Build it from what is known before treatment, and have that in the model."
    )
