"""What every model does: evaluate its likelihood, and fit it with W or without."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from smdml.design import Design
from smdml.design.absorption import parameters_absorbed
from smdml.design.clusters import rows_among, with_labels
from smdml.design.columns import ArrayLike, Column, ColumnLike
from smdml.design.inputs import MUNDLAK
from smdml.design.wording import suggestion
from smdml.diagnostics.checks import check
from smdml.estimators.base import Estimator, Specification
from smdml.estimators.classical import Newton, from_one_start
from smdml.exceptions import SpecificationError
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import MAXITER, Array, maximize
from smdml.models import options
from smdml.models.definition import Definition
from smdml.models.errors import Errors, needs_sandwich
from smdml.models.lookalike import beside_fixed_effects
from smdml.network.settings import Network
from smdml.results.fitted import Results
from smdml.results.record import Record
from smdml.targets.context import Outcome
from smdml.targets.prediction import predicted

LINEAR = Outcome("linear", "the linear index")
#: Seconds before a fit shows its progress.
_PATIENCE = 2
_BAR = "Training θ(W): {n} steps, {elapsed}"


class Model(Definition):
    """The base of every model: ``Model(endog, exog, w=None, ...)``, or `from_formula`.

    With arrays no intercept is added. The keywords are those of `from_formula`, with arrays in
    place of column names. ``endogenous=`` and ``instruments=`` take the place of its brackets.
    """

    title: ClassVar[str]
    exponentiated: ClassVar[str | None] = None
    results_class: ClassVar[type[Results]] = Results
    #: The classical estimators that ``method=`` may name.
    methods: ClassVar[Mapping[str, type[Newton]]] = {"newton": Newton}
    #: The covariance of a classical fit without sampling weights, unless another is asked for.
    default_cov_type: ClassVar[str] = "nonrobust"
    #: How many factors ``absorb=`` may name; None for any number.
    _most_absorbed: ClassVar[int | None] = 0
    _search = staticmethod(from_one_start)
    #: Whether only differences between the indices matter.
    _relative: ClassVar[bool] = False

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        """What ``which=`` may name. The first is the default."""
        return {"mean": Outcome("mean", "the mean of the outcome, E[y]"), "linear": LINEAR}

    def loglike(self, params: ArrayLike) -> float:
        """Return the weighted log-likelihood, with the same `params` for every row."""
        return float(self.loglikeobs(params).sum())

    def loglikeobs(self, params: ArrayLike) -> Array:
        """Return each row's weighted log-likelihood, shape (n,)."""
        likelihood, theta = self._at(params)
        return (likelihood.loglikeobs(theta) * likelihood.weights).numpy()

    def score(self, params: ArrayLike) -> Array:
        """Return the gradient of `loglike`, shape (p,)."""
        return self.score_obs(params).sum(0)

    def score_obs(self, params: ArrayLike) -> Array:
        """Return the gradients of `loglikeobs`, shape (n, p)."""
        likelihood, theta = self._at(params)
        return (likelihood.score_obs(theta) * likelihood.weights).numpy()[self.parameters.shown].T

    def jac(self, params: ArrayLike) -> Array:
        """Return `score_obs` to statsmodels' sandwich helpers, which hold only at the maximum."""
        score = self.score(params)
        gain = abs(score @ np.linalg.solve(self.hessian(params), score))
        if self.design.w_names or gain > 1e-6 * float(self.likelihood.weights.mean()):
            raise SpecificationError(
                "statsmodels' sandwich holds only for an unrestricted maximum-likelihood fit "
                'without W. Pass cov_type="HC0" or "cluster" to fit instead.'
            )
        return self.score_obs(params)

    def hessian(self, params: ArrayLike) -> Array:
        """Return the Hessian of `loglike`, shape (p, p)."""
        likelihood, theta = self._at(params)
        return likelihood.totals(theta)[2].numpy()[np.ix_(*[self.parameters.shown] * 2)]

    def information(self, params: ArrayLike) -> Array:
        """Return the observed information, −`hessian`."""
        return -self.hessian(params)

    def predict(
        self,
        params: ArrayLike,
        exog: ArrayLike | None = None,
        which: str | None = None,
        avail: ArrayLike | None = None,
        **inputs: ColumnLike,
    ) -> Array:
        """Return an outcome at `params`, on the fitted rows or on new ones: (n,) or (n, q).

        `inputs` holds what else new rows need, such as ``exposure=``.
        """
        theta, plain = torch.from_numpy(self._vector(params, "params")), copy.copy(self)
        averaged = {key: own for key, own in self.design.recipe.averaged.items() if key != "|"}
        recipe = replace(self.design.recipe, w=None, averaged=averaged)
        plain.design = replace(self.design, w=None, recipe=recipe)
        return np.array(predicted(plain, lambda _: theta, exog, which, None, avail, inputs))

    def fit(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, ColumnLike] | None = None,
        *,
        seed: int = 0,
        n_folds: int | None = None,
        n_rep: int | None = None,
        network: Network | None = None,
        device: str | torch.device = "cpu",
        n_jobs: int | None = None,
        disp: bool = True,
        start_params: ArrayLike | None = None,
        maxiter: int = MAXITER,
        method: str = "newton",
        **unknown: object,
    ) -> Results:
        """Estimate θ by maximum likelihood or, with W, θ(W) and its debiased average.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "cluster"}
            By default the observed information; for gamma, W or sampling weights, the sandwich;
            with ``absorb`` or ``mundlak``, clustered on the first factor.
        cov_kwds : dict
            For ``"cluster"``: ``"groups"``, a column name or an array, or a list of two; any
            ``"strata"``; and ``"jackknife"``, which adjusts for each cluster's leverage and is
            the default with W.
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
            known = list(signature(Model.fit).parameters)[1:-1]
            raise SpecificationError(f"fit has no keyword {name!r}.{suggestion(name, known)}")
        if method not in self.methods:
            raise SpecificationError(f"method={method!r} is none of {list(self.methods)}.")
        classical = self.methods[method](
            start=self._start(start_params), maxiter=options.whole_number(maxiter, "maxiter", 0)
        )
        debiased = options.cross_fitting(classical, seed, n_folds, n_rep, network, device, n_jobs)
        if self.design.w_names and not classical.maximises:
            raise SpecificationError(f'method="{method}" is for the classical model, without W.')
        return self.fit_by(debiased if self.design.w_names else classical, cov_type, cov_kwds, disp)

    def fit_by(
        self,
        estimator: Estimator,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, ColumnLike] | None = None,
        disp: bool = False,
    ) -> Results:
        """Apply any `estimator`, and warn of whatever bears on trusting its results."""
        self.design.require_data()
        kind = self._default_cov_type() if cov_type is None else cov_type
        model, errors = self, Errors.read(self.design, kind, cov_kwds or {}, self._unit)
        if (design := with_labels(self.design, errors.labels)) is not self.design:
            model = self._from_design(design, self.keywords)
            errors = errors.take(rows_among(model.design, self.design))
        if (unit := model._unit) is not None and model._whole_units:
            errors = errors.keeping_whole(unit)
        limits, cov_type = model.constraints, errors.kind
        free = int((~limits.fixed & model.parameters.shown).sum())
        kinds = estimator.small_sample, bool(design.w_names) and bool(limits.varying.any())
        sampling, ids = errors.sampling(model.design, model.likelihood, free, *kinds)
        # tqdm itself hides the bar from a log, where `disable` is None.
        hidden = None if disp and design.w_names else True
        with _Progress(bar_format=_BAR, delay=_PATIENCE, leave=False, disable=hidden) as bar:
            made = estimator(model.specification(sampling, cov_type), bar.update)
        absorbed = parameters_absorbed(model.design, []) * model.likelihood.estimates_effects
        record = Record(model, made.fit, made.estimator, cov_type, (), ids, absorbed=absorbed)
        record, own = record.with_degrees_of_freedom(), model._cautions(made.fit, cov_type)
        compared = beside_fixed_effects(record, model._classical_on, model._most_absorbed)
        findings = (
            *made.findings,
            *own,
            *check(record, record.labels),
            *compared,
        )
        record = model._reviewed(replace(record, findings=findings))
        for finding in record.findings:
            finding.warn()
        return model.results_class(record)

    def _reviewed(self, record: Record) -> Record:
        """Return the record of a new fit, with any number that this model distrusts marked lost."""
        return record

    def _classical_on(self, design: Design) -> Results:
        return self._from_design(design, self.keywords | {"constant": None}).fit()

    def _default_cov_type(self) -> str:
        if self._unit is not None:
            return "cluster"
        return "HC0" if needs_sandwich(self.design) else self.default_cov_type

    @property
    def _unit(self) -> Column | None:
        """The panel's unit, on which errors are clustered unless the call says otherwise."""
        keys = [*self.design.recipe.absorbed, MUNDLAK.name]
        return next((self.design.raw.keywords[k] for k in keys if k in self.design.columns), None)

    @property
    def _whole_units(self) -> bool:
        """Whether the rows of a `_unit` form one term of the likelihood."""
        return False

    def specification(self, sampling: Sampling, cov_type: str) -> Specification:
        """Return what an estimator needs."""
        self.design.require_data()
        parts = self.design, self.parameters, self.likelihood, self.constraints
        return Specification(
            *parts, self._own_constraints(), sampling, cov_type != "nonrobust", self._search
        )

    def null_llf(self) -> float:
        """Return the maximised log-likelihood with a constant for each index, and any offset."""
        likelihood = self._null_likelihood().without_regressors()
        size = likelihood.indices.size
        first = (np.arange(size) == 0) & self._relative
        optimum = maximize(likelihood, Constraints.none(size).holding(first, np.zeros(size)))
        return likelihood.value(torch.from_numpy(optimum.theta))

    def _null_likelihood(self) -> IndexLikelihood:
        return self._plain

    def _vector(self, params: ArrayLike, keyword: str) -> Array:
        """Return all of θ, given the parameters that are reported."""
        theta = np.zeros(len(self.parameters.names))
        theta[self.parameters.shown] = options.parameter_vector(
            params, self.parameters.reported, keyword
        )
        return theta

    def _start(self, params: ArrayLike | None) -> Array | None:
        return None if params is None else self._vector(params, "start_params")

    def _at(self, params: ArrayLike) -> tuple[Likelihood, Tensor]:
        self.design.require_data()
        theta = torch.from_numpy(self._vector(params, "params"))
        return self.likelihood.profiled(theta), theta

    def _cautions(self, fit: Fit, cov_type: str) -> list[Finding]:
        """Return what else this model has to warn of."""
        return []


class _Progress(tqdm):
    """A progress bar that can be sent to another process, where it shows nothing."""

    def __reduce__(self) -> tuple[partial[tqdm], tuple[()]]:
        return partial(tqdm, disable=True), ()
