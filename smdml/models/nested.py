"""The nested logit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from smdml.design import Parameters
from smdml.estimators.classical import Newton
from smdml.estimators.nested import TwoStep, as_logit, from_several_starts, logit_optimum
from smdml.families.choice import NestedChoice
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.newton import Mask
from smdml.models.choice import ConditionalLogit
from smdml.models.nests import Nests, check_offered, lambda_names, read_nests
from smdml.results.nested import NestedResults
from smdml.targets.context import Outcome

#: At λ = 0 the choice within a nest is certain and the likelihood has no derivative.
LEAST_LAMBDA = 1e-3
_NEAR_ZERO = 0.01


class NestedLogit(ConditionalLogit):
    """Choice among alternatives in nests: P(j | g) ∝ exp(Vⱼ/λ_g) and P(g) ∝ exp(λ_g I_g).

    I_g = log Σ exp(Vₖ/λ_g) is the inclusive value. The dissimilarity λ = 1/μ is constant in W,
    unless ``constant=`` is given and leaves it out. ``fit(method="sequential")`` gives the
    two-step estimate. The data and the other keywords are those of `ConditionalLogit`.

    Parameters
    ----------
    nests : dict
        Each nest's name and its alternatives. One that is in no nest stands alone.
    equal_lambda : bool or list of lists
        Whether all nests share one λ; or the groups of nests that do.
    """

    title = "Nested Logit"
    family: NestedChoice
    defaults = {**ConditionalLogit.defaults, "nests": None, "equal_lambda": False}
    exponentiated = None
    results_class = NestedResults
    methods = {"newton": Newton, "simultaneous": Newton, "sequential": TwoStep}
    _search = staticmethod(from_several_starts)

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        nests, alternatives = tuple(self.nests), tuple(map(str, self.response.levels))
        within = "the probability of each alternative, given its nest"
        return {
            **super().outcomes,
            "nest": Outcome("nest_probabilities", "the probability of each nest", nests),
            "conditional": Outcome("conditional_probabilities", within, alternatives),
            "inclusive": Outcome("inclusive_values", "each nest's inclusive value", nests),
        }

    def logit_llf(self) -> float:
        """Return the maximised log-likelihood with every λ at one."""
        return logit_optimum(self._plain, self.constraints, self._is_lambda).llf

    @cached_property
    def nests(self) -> Nests:
        """Each nest's name, and the positions of its alternatives."""
        return read_nests(self.keywords["nests"], self.design.alternatives)

    @cached_property
    def lambdas(self) -> dict[str, str]:
        """The parameter of each nest that has two or more alternatives."""
        return lambda_names(self.nests, self.keywords["equal_lambda"])

    @property
    def ancillary(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.lambdas.values()))

    def _family(self) -> NestedChoice:
        return NestedChoice(tuple(self.nests.values()))

    def _parameters(self) -> Parameters:
        own = super()._parameters()
        first = len(self.design.regressors.names)
        slopes = {term: at for term, at in own.terms.items() if term not in self.ancillary}
        lambdas = list(range(first, first + len(self.ancillary)))
        return replace(own, terms=slopes | {"lambda": lambdas})

    def _ancillary_indices(self, first: int) -> list[int]:
        return [first + self.ancillary.index(name) for name in self.lambdas.values()]

    @property
    def _is_lambda(self) -> Mask:
        return np.isin(np.arange(len(self.parameters.names)), self.parameters.terms["lambda"])

    def _own_constraints(self) -> Constraints:
        low = np.where(self._is_lambda, LEAST_LAMBDA, -np.inf)
        return replace(super()._own_constraints(), low=low, constant=self._is_lambda)

    def _check_identification(self) -> None:
        super()._check_identification()
        check_offered(self.nests, self.lambdas, self._roles()[1], self.design.available)

    def _null_likelihood(self) -> IndexLikelihood:
        return as_logit(self._plain)

    def _cautions(self, fit: Fit, cov_type: str) -> list[Finding]:
        found = []
        for nest, name in self.lambdas.items():
            k = self.parameters.names.index(name)
            value = float(fit.coefficients.value[k])
            if value > 1:
                found.append(
                    f"Nest {nest!r} has {name} = {value:.4g}, above 1: outside (0, 1] the model is "
                    "not consistent with utility maximisation. Try another nesting, or "
                    f"bounds={{{name!r}: (None, 1)}}."
                )
            elif value < _NEAR_ZERO:
                found.append(
                    f"Nest {nest!r} has {name} = {value:.4g}, which tends to 0: its alternatives "
                    "act as perfect substitutes, and the standard errors do not hold there."
                )
            elif (share := float(fit.sampling.mean((fit.theta[k] > 1).double()))) > 0.05:
                found.append(f"Nest {nest!r} has {name} above 1 in {share:.0%} of the cases.")
        return [*super()._cautions(fit, cov_type), *(Finding("nests", text) for text in found)]
