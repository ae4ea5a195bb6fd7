"""What groups, rules and prices share: one outcome, one-way folds, and new people."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.design import Design, new_design
from smdml.design.columns import ArrayLike, ColumnLike, Label
from smdml.design.interventions import Variable
from smdml.design.layouts import Long
from smdml.design.lookups import fetch
from smdml.design.source import Source
from smdml.design.wording import listing
from smdml.exceptions import DataError, SpecificationError
from smdml.inference.learner import Learner
from smdml.inference.one_way import OneWay
from smdml.inference.statistic import Statistic
from smdml.likelihood.quantity import Target
from smdml.numerics import own_threads
from smdml.targets.context import Context, chosen_outcome, outcome_and_design
from smdml.targets.groups import Grouping
from smdml.targets.instruments import guarded
from smdml.targets.prediction import theta_at
from smdml.targets.treatments import Treatment

#: A number, a column's name, or None where it came as an array, which new rows cannot use.
Kept = float | str | None
#: What is decided (m,) for a design's rows, given their θ (p, m) and each one's cost.
Decide = Callable[[Design, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Reading:
    """The one number that a decision is about: row `position` of the outcome named `which`."""

    which: str | None
    position: int
    inputs: dict[str, Kept]

    @classmethod
    def of(
        cls, context: Context, which: str | None, alt: Label, inputs: Mapping[str, ColumnLike]
    ) -> tuple[Reading, Design, str]:
        """Return it, the fitted rows with its row `inputs`, and its description."""
        chosen, design = outcome_and_design(context, which, inputs)
        labels, position, text = list(chosen.labels), 0, chosen.description
        if labels and str(alt) not in labels:
            raise SpecificationError(
                f"The outcome is {text}, so alt= must name the one that matters, among "
                f"{listing(labels, 20)}." + (f" It is {alt!r}." if alt is not None else "")
            )
        if labels:
            position, text = labels.index(str(alt)), text.replace("each", "one", 1) + f", {alt}"
        elif alt is not None and not design.alternatives:
            raise SpecificationError(f"alt={alt!r} means nothing here: the outcome is {text}.")
        return cls(which, position, {k: kept(v) for k, v in inputs.items()}), design, text

    def target(self, context: Context, design: Design, fitted: bool = False) -> Target:
        """Return the number (1, ·) on a design's rows; if `fitted`, with any absorbed effects."""
        method = chosen_outcome(context.model, self.which, {})[0].method
        rows = (context if fitted else context.model).likelihood_of(design)
        return lambda theta, some: rows[some].outcome(method, theta)[self.position, None]

    def effect(
        self, context: Context, design: Design, treatment: Treatment, fitted: bool = False
    ) -> Target:
        """Return what the `treatment` adds to it."""
        high, low = (self.target(context, side, fitted) for side in treatment.sides(design))
        return lambda theta, rows: high(theta, rows) - low(theta, rows)


def kept(given: ColumnLike) -> Kept:
    """Return what of a keyword can be saved without the data."""
    return float(given) if isinstance(given, Real) else given if isinstance(given, str) else None


def one_alternative(design: Design, variable: Variable, alt: Label) -> tuple[Variable, Label]:
    """Return the variable and the alternative, each of which may have named the other."""
    labels = [str(label) for label in design.alternatives]
    if variable.alternative is not None:
        return variable, labels[variable.alternative] if alt is None else alt
    if not labels or design.raw.is_shared(design.raw.t[variable.name].values):
        return variable, alt
    if str(alt) not in labels:
        raise SpecificationError(
            f"Each alternative has its own {variable.name!r}, so alt= must name one of "
            f"{listing(design.alternatives, 20)}." + (f" It is {alt!r}." if alt is not None else "")
        )
    return replace(variable, alternative=labels.index(str(alt))), alt


def one_treatment(design: Design, name: str, alt: Label) -> tuple[Treatment, Label]:
    """Return the one change that `name` and `alt` stand for, and the outcome's alternative."""
    variable, alt = one_alternative(design, Treatment.read(design, name)[0], alt)
    found = [own for own in Treatment.all_of(design, name) if own.variable == variable]
    if len(found) > 1:
        raise SpecificationError(
            f"{name!r} has several levels beside its base. Name the one to decide on: "
            f"{listing(f'{name}[T.{own.level}]' for own in found)}."
        )
    return found[0], alt


def costs(design: Design, variable: Variable, cost: ColumnLike) -> Tensor:
    """Return each fitted row's `cost`, (n,)."""
    if isinstance(cost, str) and cost in design.raw.y:
        raise DataError(f"cost={cost!r} is the outcome. A cost must be known before the decision.")
    values = _costs(design, variable, cost)
    if count := int((~values.isfinite()).sum()):
        raise DataError(f"cost= must be finite, but is missing or infinite in {count} rows.")
    return values


def _costs(design: Design, variable: Variable, cost: ColumnLike) -> Tensor:
    """Return the costs with NaN for gaps. In long data they are the `variable`'s alternative's."""
    layout, source, j = design.recipe.layout, design.raw.source, variable.alternative
    by_row = isinstance(cost, str) or np.size(cost) in (len(source.given), len(source.rows))
    if not isinstance(layout, Long) or j is None or source.owner is None or not by_row:
        return torch.tensor(fetch(design, cost, "cost").numbers())
    own = (source.read(layout.alt, layout.alt).series() == design.alternatives[j]).to_numpy(
        bool, na_value=False
    )
    values = np.where(variable.cases(design), np.nan, 0)
    values[source.owner[own]] = source.read(cost, "cost").numbers()[own]
    return torch.from_numpy(np.where(variable.cases(design), values, 0))


def one_way(context: Context, f: Target, seed: int | None) -> OneWay:
    """Return the one-way folds for a decision that rests on f; by default, by the fit's seed."""
    settings, own = context.training
    if not (seed is None or (isinstance(seed, int | np.integer) and seed >= 0)):
        raise SpecificationError(f"seed={seed!r} must be a whole number, and not negative.")
    w = None if context.design.w is None else torch.tensor(context.design.w)
    return OneWay.of(context.fit, f, w, settings, own if seed is None else int(seed))


def learnt_theta(context: Context, learner: Learner | None, design: Design) -> Tensor:
    """Return the θ (p, n) that decides for a design's rows, from all that was learnt."""
    if learner is None:
        return theta_at(context, design)
    return context.fit.moved(learner(torch.tensor(design.w)))


def judged(grouping: Grouping, folds: OneWay, f: Target) -> Statistic:
    """Return `Grouping.average` for a target of the pieces that holds their decisions."""
    found = folds.average(grouping.context.fit, f, grouping.basis, grouping.of_w)
    found = guarded(grouping.context, found, grouping.basis)
    return found[torch.arange(len(found.value)).view(grouping.size, -1).T.ravel()]


def refuse_absorbed(context: Context, make: Callable[[bool], Target]) -> None:
    """Raise if a target differs with the absorbed effects, which each row's outcome has moved."""
    if context.fit.likelihood.absorbed is None:
        return
    with_them, without = (make(own)(context.fit.theta, slice(None)) for own in (True, False))
    if (with_them - without).abs().max() > 1e-6 * with_them.abs().max():
        raise SpecificationError(
            "Here the decision would depend on the absorbed effects, which are estimated from the "
            "very outcomes that judge it. Fit with mundlak= in place of absorb=."
        )


def same_for_all(context: Context, values: Callable[[Tensor], Tensor]) -> bool:
    """Say whether the model gives all rows the same `values` of θ (p, n), whatever it learns."""
    fit = context.fit
    noise = torch.randn(fit.theta.shape, generator=torch.Generator().manual_seed(0))
    varies = torch.from_numpy(fit.constraints.varying & context.has_w)
    found = values(fit.theta + 0.01 * noise * varies[:, None] * fit.theta.abs().mean(1)[:, None])
    return bool(found.max() - found.min() <= 1e-9 * found.abs().max())


@dataclass(frozen=True)
class People:
    """New rows to decide for, as `predict` takes them, and their `cost`."""

    data: ArrayLike
    w: ArrayLike | None
    avail: ArrayLike | None
    cost: ColumnLike | None
    inputs: Mapping[str, ColumnLike]

    @own_threads()
    def decided(
        self,
        context: Context,
        learner: Learner | None,
        reading: Reading,
        variable: Variable,
        stand_ins: Sequence[Label],
        cost: ColumnLike | None,
        decide: Decide,
    ) -> pd.Series:
        """Return `decide` with θ from the `learner`; NaN where a value is missing.

        The `variable` is yet to be set, so the data may lack it: either of two `stand_ins` serves.
        """
        given = {**reading.inputs, **self.inputs}
        cost = cost if self.cost is None else self.cost
        for name, what in {**given, "cost": cost}.items():
            if what is None:
                raise DataError(f"{name} was given as an array: pass {name}= for the new rows.")
        inputs, answers = chosen_outcome(context.model, reading.which, given)[1], []
        for data in self._filled(context.model.design, variable, stand_ins):
            new = new_design(context.model.design, data, self.w, avail=self.avail, inputs=inputs)
            values = np.zeros(0)
            if len(new.design):
                own = _costs(new.design, variable, cost)
                theta = learnt_theta(context, learner, new.design)
                found = decide(new.design, theta, own.nan_to_num())
                values = found.double().where(own.isfinite(), torch.nan).numpy()
            answers.append(pd.Series(new.expand(values), new.index))
        if not np.allclose(answers[0], answers[-1], equal_nan=True):
            raise DataError(
                f"In this model the decision depends on each row's present {variable.name!r}, "
                "which the new data lack."
            )
        return answers[0]

    def _filled(
        self, design: Design, variable: Variable, stand_ins: Sequence[Label]
    ) -> list[ArrayLike]:
        layout, columns = design.recipe.layout, variable.columns(design)
        if design.formula is None or len(columns) != 1:
            return [self.data]
        (name,) = columns
        frame = Source.of_frame(self.data).frame
        assert frame is not None
        known = frame.get(name, pd.Series(None, frame.index, object)).astype(object)
        gaps = known.isna().to_numpy()
        if isinstance(layout, Long) and variable.alternative is not None:
            own = design.alternatives[variable.alternative]
            gaps = gaps & (frame.get(layout.alt, pd.Series(own, frame.index)) == own).to_numpy()
            gaps = gaps & (name in frame)
        if not gaps.any():
            return [self.data]
        return [frame.assign(**{name: known.mask(gaps, x).to_numpy()}) for x in stand_ins]
