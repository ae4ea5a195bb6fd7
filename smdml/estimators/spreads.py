"""Where the search for a mixed logit starts, and what the data cannot say about its spreads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from smdml.estimators.base import Specification
from smdml.estimators.review import refuse_separation
from smdml.exceptions import DataError, IdentificationError
from smdml.families.tastes import Tastes
from smdml.inference.statistic import Statistic
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.mixed import MixedLikelihood
from smdml.likelihood.newton import Array, Mask, Optimum, covariance_root, maximize
from smdml.tuning import Simulation

_LOGIT_STEPS = 60
_GLANCE = 2000
#: A taste is slight at this share of its unit: it then moves utility by as little.
_SLIGHT = 0.02


@dataclass(frozen=True)
class Guide:
    """What the conditional logit says of a `specification` with this mixed `likelihood`."""

    specification: Specification
    likelihood: MixedLikelihood

    def start(self) -> Array:
        """Return the logit's estimate, with a moderate spread in each random taste."""
        tastes, limits = self.likelihood.tastes, self.specification.constraints
        theta, (values, units) = np.zeros(len(limits.low)), self._tastes
        theta[: len(values)], theta[tastes.spreads] = values, self.first_spreads
        for k, sign in zip(tastes.random, tastes.signs, strict=True):
            if sign:
                self._check_sign(k, sign)
                theta[k] = np.log(max(sign * values[k], 5 * _SLIGHT * units[k]))
        theta = theta.clip(limits.low, limits.high)
        if self.likelihood.histories.lengths.max() == 1:
            self._check_rank(theta)
        return theta

    @property
    def first_spreads(self) -> Array:
        """The spreads (D,) to start from."""
        return self._scaled(Simulation.first_spread, Simulation.first_spread)

    def check_sizes(self, spreads: Array) -> None:
        """Raise if any of the `spreads` (D,) has run away."""
        cause = "the likelihood rises with it without end, as when choices follow a fixed rule"
        self._refuse(spreads > self._scaled(*Simulation.boundless), cause)

    def check_errors(self, optimum: Optimum, free: Mask) -> None:
        """Raise if a spread has no useful standard error, or a lognormal taste has vanished."""
        tastes, units = self.likelihood.tastes, self._tastes[1]
        errors = self._errors(optimum, free)
        means = tastes.moments(torch.from_numpy(optimum.theta)[None])[0][0].numpy()
        for k, sign in zip(tastes.random, tastes.signs, strict=True):
            if sign and abs(means[k]) < _SLIGHT * units[k] and errors[k] > 2:
                raise self._contrary(k, sign, "the likelihood is highest as it vanishes")
        self._refuse(
            errors[tastes.spreads] > self._scaled(*Simulation.boundless) / 3,
            "the likelihood is flat in it",
        )

    def _check_rank(self, theta: Array) -> None:
        """With one choice a person, a spread may only do what other parameters do as well."""
        likelihood, free = self.likelihood, ~self.specification.constraints.fixed
        some = replace(likelihood[:: 1 + len(likelihood) // _GLANCE], dtype=torch.float32)
        scores = some.score_obs(torch.from_numpy(theta)).numpy()
        used = free & (scores.std(1) > 0)
        values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(scores[used])))
        flat = np.zeros(len(theta), bool)
        flat[used] = (vectors[:, values < Simulation.collinear] ** 2).sum(1) > 1e-2
        cause = "a change in it can be undone by other parameters"
        self._refuse(flat[likelihood.tastes.spreads], cause)

    def _refuse(self, loose: Mask, cause: str) -> None:
        marked = np.zeros(len(self.specification.parameters.names), bool)
        marked[self.likelihood.tastes.spreads] = loose
        if (marked := marked & ~self.specification.constraints.fixed).any():
            panel = "" if self.likelihood.panel else " If people choose repeatedly, give panel=."
            raise IdentificationError(
                f"{self.specification.parameters.listed(marked)}: the data cannot identify this "
                f"spread, since {cause}. Make fewer tastes random, or hold it with fixed=.{panel}"
            )

    @cached_property
    def _logit(self) -> Optimum:
        """Its maximum, within those limits on the coefficients that mean the same in both."""
        tastes, limits = self.likelihood.tastes, self.specification.constraints
        size = len(tastes.names)
        low, high = limits.low[:size], limits.high[:size]
        same = np.array([tastes.price in (None, k) for k in range(size)]) | (low == 0) & (high == 0)
        same &= [not tastes.sign(k) for k in range(size)]
        own = Constraints(np.where(same, low, -np.inf), np.where(same, high, np.inf), ~same)
        found = maximize(self.likelihood.plain, own, None, _LOGIT_STEPS)
        diverging = np.pad(found.diverging, (0, len(limits.low) - size)) & ~limits.fixed
        refuse_separation(replace(found, diverging=diverging), self.specification)
        return found

    @cached_property
    def _tastes(self) -> tuple[Array, Array]:
        """Its tastes, and the unit of each: what moves a typical difference in utility by one."""
        tastes, values = self.likelihood.tastes, self._logit.theta
        units = 1 / self.likelihood.histories.typical_gaps().numpy()
        if (k := tastes.price) is None:
            return values, units
        price = np.copysign(max(abs(values[k]), _SLIGHT * units[k]), tastes.sign(k) or values[k])
        divisors = np.where(np.arange(len(values)) == k, 1, -price)
        return values / divisors, units / np.abs(divisors)

    def _scaled(self, normal: float, logged: float) -> Array:
        """Return spreads (D,): so many units of a `normal` taste, and this for a `logged` one."""
        tastes = self.likelihood.tastes
        values, units = (part[list(tastes.random)] for part in self._tastes)
        return np.where(np.array(tastes.signs) == 0, normal * units.clip(abs(values)), logged)

    def _errors(self, optimum: Optimum, free: Mask) -> Array:
        root = covariance_root(self.likelihood[:0], optimum, free)
        return root.norm(dim=1).numpy() * self.specification.sampling.unit**0.5

    def _check_sign(self, k: int, sign: int) -> None:
        logit, value = self._logit, self._tastes[0][k]
        z = abs(logit.theta[k]) / self._errors(logit, logit.hessian.diagonal() != 0)[k]
        held = self.specification.constraints.fixed[k]
        if sign * value < 0 and z > Simulation.contrary and not held:
            raise self._contrary(k, sign, f"the conditional logit gives {value:.3g}")

    def _contrary(self, k: int, sign: int, evidence: str) -> DataError:
        tastes, (kind, other) = self.likelihood.tastes, ("lognormal", "-lognormal")[::sign]
        return DataError(
            f"{kind!r} makes {tastes.labels[k]!r} {'positive' if sign > 0 else 'negative'} for "
            f"everyone, but the data contradict that sign: {evidence}. In random=, give "
            f"{tastes.names[k]!r} as {other!r} or 'normal'."
        )


def vanishing_spreads(
    likelihood: Likelihood, theta: Tensor, found: Statistic, constraints: Constraints, unit: float
) -> Mask:
    """Mark the spreads of which the out-of-fold `theta` (p, n) leaves no trace.

    A spread's score and information both vanish at zero, so no correction holds near it. And the
    error in θ̂ only ever passes for more spread. `unit` is the mean weight of an observation.
    """
    marked = np.zeros(len(theta), bool)
    if (tastes := likelihood.tastes) is None:
        return marked
    near = (found.plugin < Simulation.clear_spread * found.error).cpu().numpy()
    marked[tastes.spreads] = (near & ~constraints.fixed & (constraints.low == 0))[tastes.spreads]
    if marked.any():
        least = likelihood.value(theta) - Simulation.least_gain * unit
        for k in np.flatnonzero(marked):
            marked[k] = likelihood.value(theta.index_fill(0, theta.new_tensor(k).long(), 0)) > least
    return marked


def without_idle_correlations(tastes: Tastes, constraints: Constraints) -> Constraints:
    """Hold at zero the correlations of each taste whose spread is held at zero."""
    gone, idle = constraints.high[tastes.spreads] == 0, np.zeros(len(constraints.low), bool)
    idle[tastes.spreads.stop :] = gone[tastes.pairs.numpy()].any(0)
    return constraints.holding(idle & ~constraints.fixed, np.zeros(len(idle)))
