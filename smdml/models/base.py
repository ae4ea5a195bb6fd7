"""What every model does: evaluate its likelihood, and fit it with W or without."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from smdml import design as designs
from smdml.design.wording import suggestion
from smdml.exceptions import SmdmlWarning, SpecificationError
from smdml.families.base import Family
from smdml.inference.classical import ClassicalFit
from smdml.inference.debiased import CrossFitting, DebiasedFit
from smdml.inference.fit import Fit
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.indices import Block
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import MAXITER, Array, Optimum, maximize
from smdml.models import options
from smdml.models.review import binding_bounds, crossed_bounds, refuse_runaway, review
from smdml.models.specification import Self, Specification
from smdml.network.settings import Network
from smdml.results.fitted import Results, make_results
from smdml.results.protocol import Outcome

LINEAR = Outcome("linear", "the linear index")
_FEW_CLUSTERS = 30
#: Seconds before a fit shows its progress.
_PATIENCE = 2


class Model(Specification):
    """The base of every model: ``Model(endog, exog, w=None, ...)``, or `from_formula`.

    With arrays no intercept is added. The keywords are those of `from_formula`, with arrays in
    place of column names.
    """

    title: ClassVar[str]
    exponentiated: ClassVar[str | None] = None
    results_class: ClassVar[type[Results]] = Results
    methods: ClassVar[tuple[str, ...]] = ("newton",)
    #: Whether only differences between the indices matter.
    _relative: ClassVar[bool] = False

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        """What ``which=`` may name. The first is the default."""
        return {"mean": Outcome("mean", "the mean of the outcome, E[y]"), "linear": LINEAR}

    def loglike(self, params: Any) -> float:
        """Return the weighted log-likelihood, with the same `params` for every row."""
        return float(self.loglikeobs(params).sum())

    def loglikeobs(self, params: Any) -> Array:
        """Return each row's weighted log-likelihood, shape (n,)."""
        likelihood, theta = self._at(params)
        return (likelihood.loglikeobs(theta) * likelihood.weights).numpy()

    def score(self, params: Any) -> Array:
        """Return the gradient of `loglike`, shape (p,)."""
        return self.score_obs(params).sum(0)

    def score_obs(self, params: Any) -> Array:
        """Return the gradients of `loglikeobs`, shape (n, p)."""
        likelihood, theta = self._at(params)
        return (likelihood.score_obs(theta) * likelihood.weights).numpy().T

    def hessian(self, params: Any) -> Array:
        """Return the Hessian of `loglike`, shape (p, p)."""
        likelihood, theta = self._at(params)
        return likelihood.totals(theta)[2].numpy()

    def information(self, params: Any) -> Array:
        """Return the observed information, −`hessian`."""
        return -self.hessian(params)

    def predict(
        self, params: Any, exog: Any = None, which: str | None = None, **rows: Any
    ) -> Array:
        """Return an outcome at `params`, on the fitted rows or on new ones: (n,) or (n, q).

        `rows` holds what else new rows need, such as ``exposure=``.
        """
        if (which := which or next(iter(self.outcomes), "mean")) not in self.outcomes:
            raise SpecificationError(f"which={which!r} is none of {list(self.outcomes)}.")
        theta, new = torch.from_numpy(self._vector(params, "params")), None
        if exog is not None:
            plain = replace(self.design, recipe=replace(self.design.recipe, w=None))
            new = designs.new_design(plain, exog, avail=rows.pop("avail", None), columns=rows)
        likelihood = self.likelihood_of(self.design if new is None else new.design)
        method = getattr(self.family, self.outcomes[which].method)
        values = method(likelihood.y, likelihood.indices(theta)).numpy()
        return (values if new is None else new.expand(values)).T

    def fit(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        n_folds: int | None = None,
        n_rep: int | None = None,
        network: Network | None = None,
        device: str | torch.device = "cpu",
        n_jobs: int | None = None,
        disp: bool = True,
        start_params: Any = None,
        maxiter: int = MAXITER,
        method: str = "newton",
        **unknown: Any,
    ) -> Results:
        """Estimate θ by maximum likelihood or, with W, θ(W) and its debiased average.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "cluster"}
            By default the observed information; with W or sampling weights, the sandwich.
        cov_kwds : dict
            ``{"groups": column name or array}``, for ``"cluster"``.
        seed, n_folds, n_rep, network
            The random seed, folds, repeated splits and `Network` of a fit with W.
        device, n_jobs
            Where the networks are trained, and in how many processes.
        disp : bool
            Whether a fit that takes more than two seconds shows its progress.
        start_params, maxiter, method
            For the search for the classical estimate, which a fit with W starts from.
        """
        for name in unknown:
            known = [*(Model.fit.__kwdefaults__ or ()), "cov_type", "cov_kwds"]
            raise SpecificationError(f"fit has no keyword {name!r}.{suggestion(name, known)}")
        if method not in self.methods:
            raise SpecificationError(f"method={method!r} is none of {list(self.methods)}.")
        settings = options.cross_fitting(seed, n_folds, n_rep, network, device, n_jobs)
        start = None if start_params is None else self._vector(start_params, "start_params")
        maxiter = options.whole_number(maxiter, "maxiter", 0)
        model, sampling, cov_type, ids = self._sampled(cov_type, cov_kwds)
        fit, cautions = model._estimate(
            model.likelihood, sampling, cov_type, method, settings, start, maxiter, disp
        )
        return model._results(fit, cov_type, cautions, ids)

    def refit(self, fit: Fit, y: Tensor, cov_type: str, seed: int) -> Fit:
        """Repeat `fit` on the outcomes `y` (c, n), with no warnings and no progress bar."""
        settings = fit.settings if isinstance(fit, DebiasedFit) else CrossFitting()
        likelihood, method = replace(self.likelihood, y=y), getattr(fit, "method", "newton")
        settings = replace(settings, seed=seed)
        return self._estimate(likelihood, fit.sampling, cov_type, method, settings)[0]

    def null_llf(self) -> float:
        """Return the maximised log-likelihood with a constant for each index, and any offset."""
        likelihood = self._null_likelihood()
        size = sum(len(block.values) for block in likelihood.indices.blocks)
        constants = (Block.of_parameters(list(range(size)), len(likelihood)),)
        indices = replace(likelihood.indices, blocks=constants, size=size)
        likelihood = replace(likelihood, indices=indices)
        first = (np.arange(size) == 0) & self._relative
        optimum = maximize(likelihood, Constraints.none(size).holding(first, np.zeros(size)))
        theta = torch.from_numpy(optimum.theta)
        return float(likelihood.profiled(theta).loglikeobs(theta) @ likelihood.weights)

    def _null_likelihood(self) -> Likelihood:
        return self.likelihood

    def _vector(self, params: Any, keyword: str) -> Array:
        return options.parameter_vector(params, self.parameters.names, keyword)

    def _at(self, params: Any) -> tuple[Likelihood, Tensor]:
        self.design.require_data()
        theta = torch.from_numpy(self._vector(params, "params"))
        return self.likelihood.profiled(theta), theta

    def _sampled(
        self: Self, cov_type: str | None, cov_kwds: Mapping[str, Any] | None
    ) -> tuple[Self, Sampling, str, Any]:
        """Return the model on the rows that have a cluster, their sampling, cov_type and ids."""
        model, design, codes, ids = self, self.design, None, None
        design.require_data()
        weighted = "sampling weights" if "weights" in design.columns else None
        cov_type, groups = options.covariance(
            cov_type, cov_kwds, "W" if design.w_names else weighted
        )
        if groups is not None:
            clusters = designs.clusters(design, groups)
            codes, ids = torch.tensor(clusters.codes, dtype=torch.long), clusters.ids
            if clusters.design is not design:
                model = self._from_design(clusters.design, self.keywords)
        weights, counts = model.likelihood.weights, model.design.columns.get("freq_weights")
        counted = torch.ones_like(weights) if counts is None else torch.tensor(counts)
        return model, Sampling(weights, counted, codes), cov_type, ids

    def _estimate(
        self,
        likelihood: Likelihood,
        sampling: Sampling,
        cov_type: str,
        method: str,
        settings: CrossFitting,
        start: Array | None = None,
        maxiter: int = MAXITER,
        disp: bool = False,
    ) -> tuple[Fit, list[SmdmlWarning]]:
        names = self.parameters.names
        optimum = self._maximize(likelihood, start, maxiter, method)
        optimum, constraints, cautions = review(optimum, likelihood, self.constraints, names)
        optimum, likelihood = _profiled(optimum, likelihood)
        while self.design.w is not None and constraints.varying.any():
            w, shape = torch.from_numpy(self.design.w), "Training θ(W): {n} steps, {elapsed}"
            with _Progress(bar_format=shape, delay=_PATIENCE, leave=False, disable=not disp) as bar:
                parts = optimum, likelihood, constraints, sampling
                debiased = DebiasedFit.train(*parts, w, settings, bar.update)
            self._check_averages(debiased)
            binding, inside = crossed_bounds(debiased)
            if not binding.any():
                return debiased, cautions
            constraints = constraints.holding(binding, inside)
            optimum = maximize(likelihood, constraints, optimum.theta, maxiter)
            optimum, likelihood = _profiled(optimum, likelihood)
            cautions += binding_bounds(replace(optimum, at_bound=binding), names)
        attach = self._classical(method)
        fit = attach(optimum, likelihood, constraints, sampling, cov_type != "nonrobust")
        return fit, cautions + binding_bounds(optimum, names)

    def _check_averages(self, fit: DebiasedFit) -> None:
        """Raise if the debiased averages are no estimate."""
        refuse_runaway(fit, self.parameters.names)

    def _maximize(
        self, likelihood: Likelihood, start: Array | None, maxiter: int, method: str
    ) -> Optimum:
        return maximize(likelihood, self.constraints, start, maxiter)

    def _classical(self, method: str) -> Callable[..., Fit]:
        """Return what attaches a covariance to the optimum, as `ClassicalFit.at` does."""
        return ClassicalFit.at

    def _cautions(self, fit: Fit, cov_type: str) -> list[str]:
        """Return what else this model has to warn of."""
        return []

    def _results(self, fit: Fit, cov_type: str, cautions: list[SmdmlWarning], ids: Any) -> Results:
        cautions = cautions + [SmdmlWarning(text) for text in self._cautions(fit, cov_type)]
        if (groups := fit.sampling.n_clusters) and groups < _FEW_CLUSTERS:
            cautions.append(
                SmdmlWarning(
                    f"There are only {groups} clusters. With fewer than {_FEW_CLUSTERS}, clustered "
                    "standard errors are noisy and tend to be too small."
                )
            )
        for caution in cautions:
            warnings.warn(caution, stacklevel=3)
        return make_results(self, fit, cov_type, [str(caution) for caution in cautions], ids)


class _Progress(tqdm):
    """A progress bar that can be sent to another process, where it shows nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(tqdm, disable=True), ()


def _profiled(optimum: Optimum, likelihood: Likelihood) -> tuple[Optimum, Likelihood]:
    """Restate the optimum at the estimate of a scale that is no parameter, if there is one."""
    if type(likelihood.family).profile is Family.profile:
        return optimum, likelihood
    theta = torch.from_numpy(optimum.theta)
    likelihood = likelihood.profiled(theta)
    llf, _, hessian = likelihood.totals(theta)
    return replace(optimum, llf=float(llf), hessian=hessian.numpy()), likelihood
