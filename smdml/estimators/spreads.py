"""Where the search for a mixed logit starts, and what the data cannot say about its spreads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from smdml.estimators.base import Specification
from smdml.estimators.review import refuse_separation
from smdml.exceptions import DataError, IdentificationError
from smdml.families.tastes import Tastes
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.mixed import MixedLikelihood
from smdml.likelihood.newton import Array, Mask, Optimum, covariance_root, maximize
from smdml.tuning import Simulation

_LOGIT_STEPS = 60


@dataclass(frozen=True)
class Guide:
    """What the conditional logit says of a `specification` with this mixed `likelihood`."""

    specification: Specification
    likelihood: MixedLikelihood

    def start(self) -> Array:
        """Return the logit's estimate, with a moderate spread in each random taste."""
        tastes, size = self.likelihood.tastes, len(self.likelihood.tastes.names)
        theta, (values, units) = np.zeros(len(self.specification.parameters.names)), self._tastes
        theta[:size] = values
        for d, (k, sign) in enumerate(zip(tastes.random, tastes.signs, strict=True)):
            theta[size + d] = Simulation.first_spread * (
                1 if sign else max(units[k], abs(values[k]))
            )
            if sign:
                self._check_sign(k, sign)
                theta[k] = np.log(max(sign * values[k], 0.1 * units[k]))
        return theta

    def check_spreads(self, optimum: Optimum, free: Mask) -> None:
        """Raise if a spread has run away or has no useful error, or a lognormal has vanished."""
        tastes, parameters = self.likelihood.tastes, self.specification.parameters
        unit, units = float(self.likelihood.weights.mean()), self._tastes[1]
        errors = covariance_root(self.likelihood, optimum, free).norm(dim=1).numpy() * unit**0.5
        theta, loose = optimum.theta, np.zeros(len(free), bool)
        means = tastes.moments(torch.from_numpy(theta)[None])[0][0].numpy()
        for d, (k, sign) in enumerate(zip(tastes.random, tastes.signs, strict=True), len(units)):
            if sign and free[k] and abs(means[k]) < 1e-2 * units[k] and errors[k] > 1:
                raise self._contrary(k, sign, "the likelihood is highest as it vanishes")
            reach = errors[d] if optimum.converged else max(errors[d], theta[d])
            loose[d] = free[d] and reach > Simulation.boundless * (0.2 if sign else units[k])
        if loose.any():
            remedy = "Make fewer tastes random, or hold a spread with fixed="
            panel = "" if self.likelihood.panel else ". If people choose repeatedly, give panel="
            raise IdentificationError(
                f"{parameters.listed(loose)}: the data cannot identify this spread, since the "
                f"likelihood is flat in it or rises without end. {remedy}{panel}."
            )

    @cached_property
    def _logit(self) -> Optimum:
        """Its maximum, with those coefficients held that are fixed and mean the same in both."""
        tastes, limits = self.likelihood.tastes, self.specification.constraints
        size = len(tastes.names)
        plain = [not tastes.sign(k) and tastes.price in (None, k) for k in range(size)]
        same = np.array(plain) | (limits.low[:size] == 0) & (limits.high[:size] == 0)
        same &= [not tastes.sign(k) for k in range(size)]
        low, high = (
            np.where(same, limits.low[:size], -np.inf),
            np.where(same, limits.high[:size], np.inf),
        )
        own = Constraints(low, high, np.zeros(size, bool))
        found = maximize(self.likelihood.plain, own, None, _LOGIT_STEPS)
        diverging = np.r_[
            found.diverging & ~limits.fixed[:size], np.zeros(len(limits.low) - size, bool)
        ]
        refuse_separation(replace(found, diverging=diverging), self.specification)
        return found

    @cached_property
    def _tastes(self) -> tuple[Array, Array]:
        """Its tastes, and how much of each moves a typical difference in utility by one."""
        tastes, plain = self.likelihood.tastes, self.likelihood.plain
        even = plain.totals(torch.zeros(len(tastes.names), dtype=torch.float64))[2].diagonal()
        values, units = (
            self._logit.theta,
            (-4 * even / plain.weights.sum()).clamp_min(1e-200).rsqrt().numpy(),
        )
        if (k := tastes.price) is None:
            return values, units
        price = np.copysign(max(abs(values[k]), 0.02 * units[k]), tastes.sign(k) or values[k])
        others = np.arange(len(values)) != k
        return np.where(others, -values / price, values), np.where(
            others, units / abs(price), units
        )

    def _check_sign(self, k: int, sign: int) -> None:
        logit, tastes = self._logit, self.likelihood.tastes
        free = np.diag(logit.hessian) != 0
        error = float(covariance_root(self.likelihood.plain, logit, free)[k].norm())
        z = abs(logit.theta[k]) / error / float(self.likelihood.weights.mean()) ** 0.5
        contrary = sign * self._tastes[0][k] < 0 and not self.specification.constraints.fixed[k]
        if contrary and z > Simulation.contrary:
            found = f"the conditional logit gives {self._tastes[0][k]:.3g}, with |z| = {z:.1f}"
            raise self._contrary(
                k, sign, found if tastes.price in (None, k) else found.split(",")[0]
            )

    def _contrary(self, k: int, sign: int, evidence: str) -> DataError:
        tastes = self.likelihood.tastes
        kind, other = ("lognormal", "-lognormal")[::sign]
        return DataError(
            f"random= makes {tastes.labels[k]!r} {'positive' if sign > 0 else 'negative'} for "
            f"everyone, as {kind!r} does, but the data contradict that sign: {evidence}. Use "
            f"{other!r} or 'normal' for {tastes.names[k]!r}."
        )


def without_idle_correlations(tastes: Tastes, constraints: Constraints) -> Constraints:
    """Hold at zero the correlations of each taste whose spread is held at zero."""
    gone, idle = constraints.high[tastes.spreads] == 0, np.zeros(len(constraints.low), bool)
    idle[tastes.spreads.stop :] = gone[tastes.pairs.numpy()].any(0)
    return constraints.holding(idle & ~constraints.fixed, np.zeros(len(idle)))
