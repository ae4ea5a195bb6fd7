import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


def panel(seed=0, units=60, years=6):
    """An unbalanced panel whose regressors are correlated with the effects."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.flatnonzero(rng.random(units * years) < 0.9), years)
    n, effect = len(unit), rng.normal(size=units)[unit]
    x, z, age = rng.normal([0.5 * effect + 0.1 * year, 0 * effect, 0.3 * effect])
    index = 0.5 * effect + 0.1 * year + 0.6 * x - 0.3 * z
    columns = {"unit": unit, "year": year, "x": x, "z": z, "age": age, "region": unit % 12}
    columns |= {"ols": rng.normal(index), "poisson": rng.poisson(np.exp(index))}
    columns |= {"logit": rng.binomial(1, expit(index)), "plant": rng.integers(7, size=n)}
    columns |= {"weight": rng.uniform(0.5, 2, units)[unit], "repeats": rng.integers(1, 4, n)}
    return pd.DataFrame(columns)


@pytest.fixture
def data():
    return panel()
