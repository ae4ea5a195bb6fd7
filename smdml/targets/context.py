"""What a target may know about a fit, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Protocol

import numpy as np

from smdml.design import Design, Parameters
from smdml.design.columns import ColumnLike
from smdml.design.inputs import Inputs, RowInput
from smdml.design.wording import listing, pick, suggestion
from smdml.exceptions import SpecificationError
from smdml.findings import LOST, Finding
from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.inference.statistic import Statistic
from smdml.likelihood.likelihood import Likelihood
from smdml.network.settings import Network


@dataclass(frozen=True)
class Outcome:
    """Something that a model predicts, and that regressors have an effect on.

    Attributes
    ----------
    method
        The family's method ``method(y, eta)``, which returns (n,) or (q, n).
    description
        What it is, to follow "Effects on": ``"the observed outcome, E[y]"``.
    labels
        The names of its q rows (alternatives, levels, nests); empty for one number a row.
    inputs
        Row inputs that only this outcome has, such as the time of a hazard, each with the column
        of new data that it is read from by default.
    refusal
        Why this fit cannot give it, if it cannot.
    """

    method: str
    description: str
    labels: tuple[str, ...] = ()
    inputs: Mapping[RowInput, str] = field(default_factory=dict)
    refusal: str = ""


class Structure(Protocol):
    """A model, as a target sees it."""

    design: Design
    parameters: Parameters

    @property
    def title(self) -> str:
        """The model's name in a summary: ``"Conditional Logit"``."""

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        """What ``which=`` may name. The first is the default."""

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood that is maximised."""

    def likelihood_of(self, design: Design) -> Likelihood:
        """Return the likelihood of any rows, without absorbed effects."""


@dataclass(frozen=True)
class Context:
    """A `model` and its `fit`. Every target is a function of these and of its own arguments."""

    model: Structure
    fit: Fit

    @property
    def design(self) -> Design:
        """The fitted rows; an error if they have been removed."""
        self.model.design.require_data()
        return self.model.design

    @property
    def names(self) -> list[str]:
        """The names of all of θ, of which `shown` marks those that are reported."""
        return self.model.parameters.names

    @property
    def shown(self) -> np.ndarray:
        return self.model.parameters.shown

    @property
    def likelihood(self) -> Likelihood:
        """The fitted rows, for their outcomes."""
        return self.likelihood_of(self.design)

    def likelihood_of(self, design: Design) -> Likelihood:
        """Return the fitted rows with the regressors of `design`, and with any absorbed effects."""
        return self.fit.likelihood.with_effects(self.model.likelihood_of(design), self.fit.point)

    @property
    def has_w(self) -> bool:
        return isinstance(self.fit, DebiasedFit)

    @property
    def training(self) -> tuple[Network, int]:
        """The settings and the seed of the fit's networks."""
        return Network(), 0

    def debiased(self, what: str) -> DebiasedFit:
        """Return the fit, or say that `what` needs one with W."""
        if not isinstance(self.fit, DebiasedFit):
            raise SpecificationError(f"{what} needs a fit whose parameters vary with W: Y ~ T | W.")
        return self.fit

    def reported(self, found: Quantities) -> Quantities:
        """Return what a target found, with whatever must be said of the rows that it averages."""
        return found

    def position(self, name: str) -> int:
        """Return the position in θ of the parameter that the user named."""
        return self.names.index(pick([name], self.model.parameters.reported)[0])


@dataclass(frozen=True)
class Decision:
    """What is decided for each fitted row: `values` (n,), which go when the data are removed."""

    values: np.ndarray | None


@dataclass(frozen=True)
class Quantities:
    """What a target found, ready to be labelled.

    With `groups`, the `statistic` holds each of the `names` for every group in turn. A `local`
    target has had its own checks, so the fit's warnings about averages over everyone are not its.
    The numbers may be the value of a `decision`.
    `method` says what the standard errors are, if they are not the fit's usual ones. Estimates of
    several fits have the `blocks` of `Aligned`.
    """

    statistic: Statistic
    names: Sequence[str]
    title: str
    notes: Sequence[str | Finding] = ()
    groups: Sequence[str] = ()
    local: bool = False
    decision: Decision | None = None
    method: str = ""
    blocks: Mapping[str, int] = field(default_factory=dict)

    @property
    def rows(self) -> list[str]:
        """The name of each number."""
        grouped = [f"{name} | {group}" for name in self.names for group in self.groups]
        return grouped or list(self.names)

    @property
    def left_out(self) -> Finding | None:
        """What is said of the numbers that have no valid interval, if there are any."""
        if not (lost := list(compress(self.rows, ~self.statistic.sound))):
            return None
        return Finding("lost", f"No valid interval exists for {listing(lost)}: {LOST}")


def chosen_outcome(
    model: Structure, which: str | None, given: Mapping[str, ColumnLike | None]
) -> tuple[Outcome, Inputs]:
    """Return the outcome that ``which=`` names, and the row inputs that were `given` for it."""
    if not (outcomes := model.outcomes):
        raise SpecificationError(f"{model.title} names no outcome: use estimate(f).")
    which = pick(None if which is None else [which], list(outcomes))[0]
    if outcomes[which].refusal:
        raise SpecificationError(outcomes[which].refusal)
    inputs = [*model.design.recipe.inputs.values(), *outcomes[which].inputs]
    known = {own.name: own for own in inputs if own.predicts or own.kind == "label"}
    for name in given.keys() - known.keys():
        users = [
            key for key, other in outcomes.items() if name in (own.name for own in other.inputs)
        ]
        hint = f" It goes with which= one of {users}." if users else suggestion(name, known)
        raise SpecificationError(f"which={which!r} takes no {name}=.{hint}")
    return outcomes[which], {known[name]: what for name, what in given.items() if what is not None}


def outcome_and_design(
    context: Context, which: str | None, inputs: Mapping[str, ColumnLike]
) -> tuple[Outcome, Design]:
    """Return the outcome that ``which=`` names, and the fitted rows with its row `inputs`."""
    chosen, given = chosen_outcome(context.model, which, inputs)
    for own in chosen.inputs.keys() - given.keys():
        raise SpecificationError(f"Effects on the {which} need {own.name}=.")
    return chosen, context.design.with_inputs(given)
