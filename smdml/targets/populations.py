"""``population=``: a target's average over other people than those who were fitted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
import torch

from smdml.design import Design, new_design
from smdml.design.arrays import with_endogenous
from smdml.design.columns import ArrayLike, ColumnLike
from smdml.design.inputs import FREQ_WEIGHTS, MUNDLAK, WEIGHTS, Inputs
from smdml.design.lending import Like, with_borrowers
from smdml.design.means import same_unit
from smdml.design.new_data import outside_range
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.findings import Finding
from smdml.inference.population import transported
from smdml.inference.sampling import Sampling
from smdml.likelihood.likelihood import Likelihood
from smdml.targets.context import Context, Quantities
from smdml.targets.instruments import require_strength
from smdml.tuning import Tuning

#: A frame like the formula's; for a model built from arrays, ``exog``, or these arrays in a tuple
#: or by name.
People: TypeAlias = ArrayLike | Mapping[str, ArrayLike | None] | None
_ARRAYS = ("exog", "w", "avail", "endogenous", "instruments")


@dataclass(frozen=True)
class Population(Context):
    """A model and its fit, averaging over the `people`. `notes` say what became of their rows."""

    people: Design
    notes: Sequence[str | Finding]

    @property
    def design(self) -> Design:
        return self.people

    def likelihood_of(self, design: Design) -> Likelihood:
        return self.model.likelihood_of(design)

    def reported(self, found: Quantities) -> Quantities:
        if self.has_w and not found.statistic.sound.any():
            raise IdentificationError(
                "No valid interval exists for this population: the fitted data say too little "
                "about people like them. Keep those whose characteristics are common in the fit, "
                "or make more parameters constant=."
            )
        method = "Debiased. " * self.has_w + "The population is held fixed, and adds no variance."
        return replace(found, notes=[*found.notes, *self.notes], method=method)


def among(
    context: Context,
    population: People,
    weights: ColumnLike | None,
    inputs: Inputs | None = None,
    like: Like = None,
) -> Context:
    """Return the context in which a target averages over the `population`, if there is one."""
    if population is None:
        if weights is not None:
            raise SpecificationError("population_weights= needs population=.")
        return context
    fitted = context.model.design
    if context.has_w or fitted.first_stage:
        fitted.require_data()
    if fitted.recipe.absorbed:
        raise SpecificationError(
            "population= is not for a fit with absorb=: other people's fixed effects are unknown. "
            "Fit mundlak= instead, or for some of the fitted rows use by=."
        )
    if fitted.first_stage:
        require_strength(context)
    people, notes = _read(fitted, population, weights, inputs or {}, like)
    shares = torch.from_numpy(np.ones(len(people)) if people.weights is None else people.weights)
    w = torch.zeros(0, len(people)) if people.w is None else torch.tensor(people.w)
    sampling = Sampling(shares, torch.ones_like(shares))
    fit = transported(context.fit, context.model.likelihood_of(people), w, sampling)
    if len(fitted):
        notes += _cautions(fitted, people, sampling, context.has_w)
    return Population(context.model, fit, people, notes)


def _read(
    fitted: Design, population: People, weights: ColumnLike | None, inputs: Inputs, like: Like
) -> tuple[Design, list[str | Finding]]:
    """Return the complete rows of the population that have any weight, and notes on them."""
    data, arrays = _parts(fitted, population)
    given: Inputs = {WEIGHTS: weights}
    if weights is None:
        named = {own: fitted.recipe.keywords.get(own.name) for own in (WEIGHTS, FREQ_WEIGHTS)}
        columns = getattr(data, "columns", ())
        given = {own: x for own, x in named.items() if isinstance(x, str) and x in columns}
    extended = with_borrowers(fitted, like, data)
    new = new_design(extended, data, inputs={**inputs, **given}, **arrays)
    people, unit = new.design, "case" if fitted.alternatives else "row"
    if not len(people) or (people.weights is not None and not people.weights.any()):
        raise DataError(f"The population has no {unit} that is complete and has a weight.")
    labels = [people.raw.keywords[own.name].name for own in given]
    how = f"weighted by {listing(labels)}" if labels else "with equal weights"
    notes: list[str | Finding] = [f"Among a population of {count(len(people), unit)}, {how}."]
    if not new.complete.all():
        left = count((~new.complete).sum(), unit)
        notes.append(
            Finding("population", f"Left out of the population for missing values: {left}.")
        )
    return people, notes


def _parts(fitted: Design, population: People) -> tuple[ArrayLike, dict[str, Any]]:
    """Return the population's frame or ``exog``, and its further arrays by name."""
    if isinstance(population, tuple):
        population = dict(zip(_ARRAYS, population, strict=False))
    elif fitted.formula or not isinstance(population, Mapping):
        population = {"exog": population}
    if "exog" not in population or population.keys() - set(_ARRAYS):
        raise SpecificationError(f"population= takes 'exog', and any of {listing(_ARRAYS[1:])}.")
    arrays: dict[str, Any] = dict(population)
    data = with_endogenous(arrays.pop("exog"), arrays.pop("endogenous", None))
    return cast(ArrayLike, data), arrays


def not_by_chance(beyond: dict[str, float], fitted: Design) -> dict[str, float]:
    """Keep the shares of people `beyond` the fitted range that another sample would not show."""
    chance = max(Tuning().population_beyond, 10 / max(len(fitted), 1))
    return {name: share for name, share in beyond.items() if share > chance}


def _cautions(fitted: Design, people: Design, sampling: Sampling, has_w: bool) -> Iterator[Finding]:
    """Find people who pass for fitted units or lie beyond the fitted range, and too few of them."""
    tuning, beyond = Tuning(), outside_range(fitted, people)
    if fitted.recipe.averaged and (known := same_unit(fitted, people, MUNDLAK.name) >= 0).any():
        yield Finding(
            "population",
            f"{known.mean():.1%} of the population have a value of "
            f"{people.raw.keywords[MUNDLAK.name].name!r} that was fitted, and so take that unit's "
            "means. If they are other units, give them labels of their own.",
        )
    if has_w and fitted.w is not None and people.w is not None:
        low, high = fitted.w.min(1, keepdims=True), fitted.w.max(1, keepdims=True)
        shares = sampling.mean(torch.from_numpy((people.w < low) | (people.w > high)).double())
        beyond |= dict(zip(fitted.w_names, shares.tolist(), strict=True))
    if where := [f"{name!r} in {x:.1%}" for name, x in not_by_chance(beyond, fitted).items()]:
        yield Finding(
            "extrapolation",
            f"The population goes outside the range that was fitted: {', '.join(where)}. The "
            "interval cannot allow for what the data do not show.",
        )
    if has_w and sampling.effective_size < tuning.fewest_people:
        yield Finding(
            "population",
            f"The interval may be too narrow in a population of under {tuning.fewest_people}: the "
            "error in each person's theta(W) does not average out.",
        )
