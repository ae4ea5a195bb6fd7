"""Panels and surveys whose average slope is known. W is confounded with the regressor in each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from smdml.simulate.laws import Array, Rng


@dataclass(frozen=True, eq=False)
class Panel:
    """How a panel arises, and the call whose coefficient on ``t`` should recover the `truth`.

    The data's column ``slope`` holds each row's β(W).
    """

    model: str
    simulate: Callable[[Rng], pd.DataFrame]
    keywords: dict[str, Any]
    fit_keywords: dict[str, Any] = field(default_factory=dict)
    formula: str = "y ~ t | w0 + w1 + w2 + w3"

    def draw(self, seed: int) -> pd.DataFrame:
        """Return the sample with this seed."""
        return self.simulate(np.random.default_rng([seed, 1978]))

    def truth(self, samples: int = 300) -> float:
        """Return E[β(W)], to a small part of one sample's standard error."""
        rng = np.random.default_rng(0)
        rows = pd.concat([self.simulate(rng) for _ in range(samples)])
        return float(np.average(rows["slope"], weights=rows.get("weight")))


def _characteristics(rng: Rng, unit: Array, lasting: float = 0.6) -> Array:
    own, passing = rng.normal(size=(4, unit.max() + 1))[:, unit], rng.normal(size=(4, len(unit)))
    return lasting * own + np.sqrt(1 - lasting**2) * passing


def _shapes(w: Array) -> tuple[Array, Array]:
    """Return what W adds to both the regressor and the outcome, and how it moves the slope."""
    return np.sin(1.5 * w[0]) + 0.4 * (w[1] ** 2 - 1), np.tanh(w[0] - w[2])


def _frame(w: Array, **columns: Array) -> pd.DataFrame:
    return pd.DataFrame({f"w{k}": values for k, values in enumerate(w)} | columns)


def _linear(rng: Rng, w: Array, effects: Array, **columns: Array) -> pd.DataFrame:
    common, tilt = _shapes(w)
    t, slope = rng.normal(0.8 * common + effects), 1 + 0.4 * tilt
    return _frame(w, t=t, y=rng.normal(common + 2 * effects + slope * t), slope=slope, **columns)


def _two_periods(rng: Rng) -> pd.DataFrame:
    unit, year = np.divmod(np.arange(5000), 2)
    effects = rng.normal(size=2500)[unit] + 0.3 * year
    return _linear(rng, _characteristics(rng, unit), effects, unit=unit, year=year)


def _trending(rng: Rng) -> pd.DataFrame:
    """Units leave at random, rows are weighted, and W drifts over time, as age does."""
    unit, year = np.divmod(np.flatnonzero(rng.random(6000) < 0.7), 12)
    w = _characteristics(rng, unit)
    w[:2] = 0.7 * w[:2] + (year - 5.5) / 5
    effects, weight = rng.normal(size=500)[unit] + np.cos(year), rng.uniform(0.5, 2, 500)[unit]
    return _linear(rng, w, effects, unit=unit, year=year, weight=weight)


def _movers(rng: Rng) -> pd.DataFrame:
    """Workers seldom change firms, and better workers find better firms."""
    worker = np.arange(4800) // 6
    skill, spell = rng.normal(size=800)[worker], (rng.random(4800) < 0.15).cumsum() + worker
    firm = (120 * expit(skill + 1.5 * rng.normal(size=spell.max() + 1)[spell])).astype(int)
    effects = 0.7 * skill + firm / 120 + 0.5 * rng.normal(size=120)[firm]
    return _linear(rng, _characteristics(rng, worker), effects, worker=worker, firm=firm)


def _trade(rng: Rng) -> pd.DataFrame:
    """Flows between pairs of countries: many zeros, and more variance than a Poisson's."""
    origin, destination = np.divmod(np.arange(4900), 70)
    w, sizes = rng.normal(size=(4, 4900)), 0.6 * rng.normal(size=(2, 70))
    effects, (common, tilt) = sizes[0, origin] + sizes[1, destination], _shapes(w.clip(-2.5, 2.5))
    t, slope = rng.normal(0.6 * common - 0.4 * effects, 0.8), -0.5 + 0.15 * tilt
    y = rng.poisson(np.exp(effects + 0.4 * common + slope * t) * rng.gamma(4, 0.25, 4900))
    return _frame(w, origin=origin, destination=destination, t=t, y=y, slope=slope)


def _long_histories(rng: Rng) -> pd.DataFrame:
    unit = np.arange(6000) // 100
    w, effects = _characteristics(rng, unit, 0.3), rng.normal(size=60)[unit]
    common, tilt = _shapes(w)
    t, slope = rng.normal(0.8 * common + 0.5 * effects), -0.7 + 0.25 * tilt
    y = rng.binomial(1, expit(effects + 0.7 * common + slope * t))
    return _frame(w, unit=unit, t=t, y=y, slope=slope)


def _habits(rng: Rng) -> pd.DataFrame:
    """A probit whose unit effect follows the means, scaled so that the pooled error is standard."""
    unit = np.arange(5000) // 5
    w = _characteristics(rng, unit)
    common, tilt = _shapes(w)
    t, slope = rng.normal(0.8 * common + 0.6 * rng.normal(size=1000)[unit]), -0.4 + 0.15 * tilt
    effects = rng.normal(np.bincount(unit, 0.5 * t + 0.4 * w[3]) / 5, 0.6)[unit]
    y = 1 * (rng.normal(effects + 0.4 * common + slope * t, 0.8) > 0)
    return _frame(w, unit=unit, t=t, y=y, slope=slope)


def _survey(rng: Rng) -> pd.DataFrame:
    """Thirty strata that differ in W, two sampling units in each, and uneven weights."""
    psu = np.arange(4200) // 70
    w = _characteristics(rng, psu, 0.3)
    w[2] += (psu // 2 - 14.5) / 10
    common, tilt = _shapes(w)
    shock, error = 0.35 * rng.normal(size=(2, 60))[:, psu]
    t, slope = rng.normal(0.8 * common + shock), 1 + 0.4 * tilt
    y, weight = rng.normal(common + slope * t + error), 1 + psu // 2 % 3 + rng.random(4200)
    return _frame(w, stratum=psu // 2, psu=psu % 2, weight=weight, t=t, y=y, slope=slope)


def _clustered(**keywords: str | list[str]) -> dict[str, Any]:
    return {"cov_type": "cluster", "cov_kwds": keywords}


PANELS = {
    "two_periods": Panel("ols", _two_periods, {"absorb": ["unit", "year"]}),
    "trending": Panel("ols", _trending, {"absorb": ["unit", "year"], "weights": "weight"}),
    "movers": Panel("ols", _movers, {"absorb": ["worker", "firm"]}),
    "trade": Panel("poisson", _trade, {"absorb": ["origin", "destination"]}),
    "long_histories": Panel("logit", _long_histories, {"absorb": "unit"}),
    "habits": Panel("probit", _habits, {"mundlak": "unit"}),
    "survey": Panel(
        "ols", _survey, {"weights": "weight"}, _clustered(groups="psu", strata="stratum")
    ),
}
