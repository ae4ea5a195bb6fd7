"""The nested logit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from smdml.exceptions import IdentificationError, SpecificationError
from smdml.families.choice import NestedChoice
from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import MAXITER, Array, Mask, Optimum, maximize
from smdml.models import nested_search
from smdml.models.choice import ConditionalLogit
from smdml.models.nests import check_offered, lambda_names, read_nests
from smdml.models.restrictions import Parameters
from smdml.models.review import listed, refuse_separation
from smdml.results.nested import NestedResults
from smdml.results.protocol import Outcome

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
    defaults = {"nests": None, "equal_lambda": False}
    exponentiated = None
    results_class = NestedResults
    methods = ("newton", "simultaneous", "sequential")

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        nests, alternatives = tuple(self.nests), tuple(map(str, self.levels))
        within = "the probability of each alternative, given its nest"
        return {
            **super().outcomes,
            "nest": Outcome("nest_probabilities", "the probability of each nest", nests),
            "conditional": Outcome("conditional_probabilities", within, alternatives),
            "inclusive": Outcome("inclusive_values", "each nest's inclusive value", nests),
        }

    def logit_llf(self) -> float:
        """Return the maximised log-likelihood with every λ at one."""
        return self._logit(self.likelihood, MAXITER).llf

    def _read_response(self) -> Array:
        self.nests = read_nests(self.keywords["nests"], self.levels)
        #: The parameter of each nest that has two or more alternatives.
        self.lambdas = lambda_names(self.nests, self.keywords["equal_lambda"])
        self.ancillary = tuple(dict.fromkeys(self.lambdas.values()))
        self.family = NestedChoice(tuple(self.nests.values()))
        return super()._read_response()

    def _parameters(self) -> Parameters:
        own = super()._parameters()
        first = len(self.design.regressors.names)
        slopes = {term: at for term, at in own.terms.items() if term not in self.ancillary}
        return Parameters(own.names, slopes | {"lambda": list(range(first, len(own.names)))})

    def _ancillary_indices(self, first: int) -> list[int]:
        return [first + self.ancillary.index(name) for name in self.lambdas.values()]

    @property
    def _is_lambda(self) -> Mask:
        return np.arange(len(self.parameters.names)) >= len(self.design.regressors.names)

    def _own_constraints(self) -> Constraints:
        low = np.where(self._is_lambda, LEAST_LAMBDA, -np.inf)
        return replace(super()._own_constraints(), low=low, constant=self._is_lambda)

    def _check_identification(self) -> None:
        super()._check_identification()
        check_offered(self.nests, self.lambdas, self._roles()[1], self.design.available)

    def _logit(self, likelihood: Likelihood, maxiter: int) -> Optimum:
        return nested_search.logit_optimum(likelihood, self.constraints, self._is_lambda, maxiter)

    def _null_likelihood(self) -> Likelihood:
        return nested_search.as_logit(self.likelihood)

    def _maximize(
        self, likelihood: Likelihood, start: Array | None, maxiter: int, method: str
    ) -> Optimum:
        if method == "sequential" and self.design.w_names:
            raise SpecificationError('method="sequential" is for the classical model, without W.')
        logit = self._logit(likelihood, MAXITER)
        refuse_separation(logit, self.parameters.names)
        if method == "sequential":
            start = logit.theta if start is None else start
            optimum = nested_search.sequential(likelihood, self.constraints, start, maxiter)
        elif start is None:
            optimum = nested_search.simultaneous(
                likelihood, self.constraints, self._is_lambda, logit.theta, maxiter
            )
        else:
            optimum = maximize(likelihood, self.constraints, start, maxiter)
        if optimum.diverging[self._is_lambda].any():
            # The logit is not separated, so this is λ running off, and is flagged as that.
            return replace(optimum, converged=False, diverging=np.zeros_like(optimum.diverging))
        return optimum

    def _check_averages(self, fit: DebiasedFit) -> None:
        super()._check_averages(fit)
        # Under a user's higher bound, that bound binds instead.
        open_below = self._is_lambda & (fit.constraints.low <= LEAST_LAMBDA)
        lost = open_below & ~fit.constraints.fixed & (fit.coefficients.value.numpy() < LEAST_LAMBDA)
        if lost.any():
            raise IdentificationError(
                f"{listed(self.parameters.names, lost)}: the debiased estimate is not positive. "
                "Once tastes vary with W, the data cannot tell it from 0. Hold it with fixed=, "
                "give it a lower bound in bounds=, or try another nesting."
            )

    def _classical(self, method: str) -> Callable[..., Fit]:
        two_step = method == "sequential"
        return nested_search.SequentialFit.at if two_step else super()._classical(method)

    def _cautions(self, fit: Fit, cov_type: str) -> list[str]:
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
        return found
