"""People who choose repeatedly, with tastes that W explains in part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdml.simulate.laws import Array

#: How far W moves the means of the first two tastes.
_TILTS = (0.45, -0.3)


@dataclass(frozen=True)
class Market:
    """Choices among `alternatives` whose attributes ``x0``, ``x1``, … all have random coefficients.

    The first is a price: its mean is −1, and the others' are 0.5. Each has this `spread` given W.
    If the price is `lognormal`, the logarithm of its size has the mean 0 instead. W moves the first
    two means, an alternative's appeal and its price, all by so much `heterogeneity`. People make
    `cases` choices. If `unbalanced`, they make from 1 to twice as many, and more where W makes the
    price matter less, so that the mean over cases is not that over people.
    """

    people: int = 800
    cases: int = 8
    alternatives: int = 3
    attributes: int = 2
    spread: float = 0.6
    heterogeneity: float = 1.0
    lognormal: bool = False
    unbalanced: bool = False

    @property
    def formula(self) -> str:
        """The model that holds, which has W only if that matters."""
        attributes = " + ".join(self.keywords["random"])
        return f"y ~ {attributes} " + ("| w0 + w1 + w2 + w3" if self.heterogeneity else "- 1")

    @property
    def keywords(self) -> dict[str, Any]:
        """The other arguments of ``mixlogit``."""
        random = {f"x{k}": "normal" for k in range(self.attributes)}
        random["x0"] = "-lognormal" if self.lognormal else "normal"
        return {"case": "case", "alt": "alt", "panel": "person", "random": random}

    @property
    def truth(self) -> dict[str, float]:
        """The parameters of the first two tastes, as means over people."""
        other = {"x1": 0.5, "sd[x1]": self.spread}
        if self.lognormal:
            return {"mu[x0]": 0.0, "sigma[x0]": self.spread} | other
        return {"x0": -1.0, "sd[x0]": self.spread} | other

    @property
    def explained(self) -> dict[str, float]:
        """The share of each of those tastes' variance that W accounts for."""
        nodes, mass = np.polynomial.hermite_e.hermegauss(81)
        shifts = np.outer(_TILTS, self.heterogeneity * np.tanh(2**0.5 * nodes))
        means, within = shifts.copy(), np.full_like(shifts, self.spread**2)
        if self.lognormal:
            means[0] = np.exp(self.spread**2 / 2 - shifts[0])
            within[0] = means[0] ** 2 * np.expm1(self.spread**2)
        between = np.cov(means, aweights=mass, ddof=0).diagonal()
        shares = between / (between + np.average(within, 1, mass))
        return {f"explained[x{k}]": float(share) for k, share in enumerate(shares)}

    def draw(self, seed: int) -> pd.DataFrame:
        """Return long data. The column ``taste`` holds each person's coefficient of the price."""
        rng, strength = np.random.default_rng([seed, 2009]), self.heterogeneity
        w = rng.normal(size=(4, self.people))
        tilt, common = np.tanh(w[0] - w[2]), strength * np.sin(1.5 * w[0] + 0.5 * w[1])
        tastes = self._tastes(rng, strength * tilt)
        lengths = np.full(self.people, self.cases)
        if self.unbalanced:
            shares = rng.beta(1 + 0.6 * tilt, 1 - 0.6 * tilt)
            lengths = 1 + (shares * (2 * self.cases - 1)).astype(int)
        person = np.arange(self.people).repeat(lengths)
        x = rng.normal(size=(self.attributes, len(person), self.alternatives))
        x[0, :, 1] += common[person]
        utility = (tastes[:, person, None] * x).sum(0)
        utility[:, 1] += 0.8 * common[person]
        case, alt = np.divmod(np.arange(utility.size), self.alternatives)
        columns = {"person": person[case], "case": case, "alt": alt}
        columns["y"] = 1 * (alt == rng.gumbel(utility).argmax(1)[case])
        columns |= {f"x{k}": values.ravel() for k, values in enumerate(x)}
        columns |= {f"w{k}": values[person[case]] for k, values in enumerate(w)}
        return pd.DataFrame(columns).assign(taste=tastes[0, person[case]])

    def _tastes(self, rng: np.random.Generator, tilt: Array) -> Array:
        tastes = self.spread * rng.normal(size=(self.attributes, self.people))
        tastes[0] += _TILTS[0] * tilt
        tastes[0] = -np.exp(-tastes[0]) if self.lognormal else tastes[0] - 1
        tastes[1:] += 0.5
        tastes[1:2] += _TILTS[1] * tilt
        return tastes


MARKETS = {
    "unbalanced": Market(unbalanced=True),
    "lognormal": Market(lognormal=True),
    "unbalanced lognormal": Market(lognormal=True, unbalanced=True),
    "no spread": Market(spread=0.0),
    "cross-section": Market(people=5000, cases=1, spread=0.8),
}
