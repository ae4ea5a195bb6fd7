"""The mixed logit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from smdml.design import Column, Design, Parameters, Response
from smdml.design.inputs import FREQ_WEIGHTS, PANEL
from smdml.estimators.base import Specification
from smdml.estimators.simulated import Simulated
from smdml.exceptions import SpecificationError
from smdml.families.tastes import MixedChoice, Tastes
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.histories import Histories
from smdml.likelihood.mixed import MixedLikelihood
from smdml.likelihood.newton import Array
from smdml.models import options
from smdml.models.choice import ConditionalLogit
from smdml.models.errors import needs_sandwich
from smdml.models.tastes import (
    check_people,
    check_spreads,
    parameter_names,
    read_tastes,
    tail_cautions,
)
from smdml.results.mixed import MixedResults
from smdml.targets.context import Outcome
from smdml.tuning import Simulation

#: One person's draws must fit the memory.
_MOST_DRAWS = 2**18


class MixedLogit(ConditionalLogit):
    """The conditional logit with coefficients that differ between people, beyond what W explains.

    With W the means are networks. The spreads are constant in W, unless ``constant=`` is given and
    leaves out ``"sd"``; correlations always are. The data and the other keywords are those of
    `ConditionalLogit`.

    Parameters
    ----------
    random : dict
        "normal", "lognormal" or "-lognormal", for each random coefficient or term. A normal one
        has the parameters ``x`` and ``sd[x]``. A lognormal one has ``mu[x]`` and ``sigma[x]``,
        of the logarithm of its size.
    panel : column name or array
        The person, whose tastes are the same in all their cases. Without it each case is one.
    correlated : bool
        Whether the random tastes have correlations, ``corr[a,b]``.
    n_draws : int
        The draws for each person. By default they are added until the estimates stay put.
    """

    title = "Mixed Logit"
    family: MixedChoice
    inputs = (PANEL,)
    defaults = {**ConditionalLogit.defaults, "random": None, "correlated": False, "n_draws": None}
    exponentiated = None
    takes_instruments = False
    results_class = MixedResults
    methods = {"newton": Simulated}

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        mean = "the mean utility of each alternative"
        return {**super().outcomes, "linear": replace(super().outcomes["linear"], description=mean)}

    @property
    def _tastes(self) -> Tastes:
        given = self.keywords["random"], self.keywords["correlated"]
        return read_tastes(super()._tastes, *given, self.design)

    def _read_response(self) -> Response:
        response, owners = super()._read_response(), self.design.columns.get(PANEL.name)
        counts = {} if owners is None else {"No. People": int(owners.max()) + 1}
        return replace(response, counts=counts)

    def _family(self) -> MixedChoice:
        if (draws := self.keywords["n_draws"]) is None:
            return MixedChoice(self._tastes, Simulation.first_draws(len(self._tastes.random)))
        if options.whole_number(draws, "n_draws", 2) > _MOST_DRAWS:
            raise SpecificationError(f"n_draws is at most {_MOST_DRAWS}. As a rule, leave it out.")
        return MixedChoice(self._tastes, int(draws + draws % 2), settled=True)

    def _parameters(self) -> Parameters:
        own, names, spreads = (
            super()._parameters(),
            parameter_names(self._tastes),
            self._tastes.spreads,
        )
        positions = list(range(len(names)))
        further = {names[k]: [k] for k in positions[spreads.start :]}
        groups = {name: [k] for k, name in enumerate(self._tastes.names)}
        groups |= {"sd": positions[spreads], "corr": positions[spreads.stop :]}
        return Parameters(names, own.terms | further, groups)

    def _own_constraints(self) -> Constraints:
        own, spreads = super()._own_constraints(), self._tastes.spreads
        own.low[spreads], own.constant[spreads.start :] = 0, True
        own.low[spreads.stop :], own.high[spreads.stop :] = -1, 1
        return own

    def _check_identification(self) -> None:
        # No map keeps a whole matrix of correlations valid at every W.
        correlations = np.arange(len(self.parameters.names)) >= self._tastes.spreads.stop
        constant = self.constraints.constant | correlations
        self.constraints = replace(self.constraints, constant=constant)
        check_people(self.design)
        super()._check_identification()
        check_spreads(self._tastes, self.design, ~self.constraints.fixed)

    def _likelihood(self, design: Design, response: Array) -> MixedLikelihood:
        plain, cases = super()._likelihood(design, response), torch.arange(len(design))
        panel = design is self.design and PANEL.name in design.columns
        owners = torch.tensor(design.columns[PANEL.name]).long() if panel else cases
        (block,), size = plain.indices.blocks, len(self._tastes.names)
        histories = Histories(block.values, block.positions, size, plain.y, owners)
        parts = plain.y, replace(plain.indices, size=size), plain.weights
        return MixedLikelihood(self.family, *parts, histories, cases, panel)

    def specification(self, sampling: Sampling, cov_type: str) -> Specification:
        """A spread or a correlation keeps its meaning at its bounds, so none ends the domain."""
        found = super().specification(sampling, cov_type)
        return replace(found, domain=Constraints.none(len(self.parameters.names)))

    def _default_cov_type(self) -> str:
        own = super()._default_cov_type()
        plain = super()._unit is None and not needs_sandwich(self.design)
        return "nonrobust" if plain else own

    @property
    def _unit(self) -> Column | None:
        if PANEL.name in self.design.columns:
            return self.design.raw.keywords[PANEL.name]
        return super()._unit

    @property
    def _whole_units(self) -> bool:
        return PANEL.name in self.design.columns

    def _cautions(self, fit: Fit, cov_type: str) -> list[Finding]:
        found, counts = super()._cautions(fit, cov_type), self.design.columns.get(FREQ_WEIGHTS.name)
        if (
            self._whole_units
            and cov_type != "nonrobust"
            and counts is not None
            and counts.max() > 1
        ):
            text = (
                "The errors are clustered by person, and take the repeats in freq_weights for one "
                "person. If they are different people, the errors are too large: repeat their rows "
                "under new identifiers."
            )
            found.append(Finding("clusters", text))
        matrix = self._tastes.correlations(fit.coefficients.value[None])[0]
        if torch.linalg.eigvalsh(matrix)[0] < -Simulation.impossible:
            text = (
                "No tastes can have these correlations, since their matrix is not positive "
                "definite. Targets shrink them until it is. Make fewer tastes random, or leave out "
                "correlated=True."
            )
            found.append(Finding("bound", text))
        return found + tail_cautions(self._tastes, fit)
