"""One small data set, and a specification of every model on it."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import smdml
import smdml.formula.api as smf

MODES = ["air", "bus", "car", "rail"]


def draw(n=400, seed=0):
    rng = np.random.default_rng(seed)
    age, z, e = rng.normal(size=(3, n))
    x = 0.3 * age + rng.normal(size=n)
    index = 0.3 + 0.6 * x - 0.3 * z
    time, end = np.exp(index) * rng.weibull(1.5, n), rng.exponential(4, n)
    floor = np.floor(index + e)
    columns = {
        "age": age,
        "x": x,
        "z": z,
        "amount": index + e,
        "hours": np.maximum(index + e, 0),
        "lower": np.where(floor < -1, np.nan, np.minimum(floor, 2)),
        "upper": np.where(floor > 1, np.nan, np.maximum(floor + 1, -1)),
        "works": (index + e > 0) * 1,
        "level": np.digitize(index + e, [-0.5, 0.4, 1.2]),
        "visits": rng.poisson(np.exp(index)),
        "claims": rng.poisson(np.exp(index + 0.5) * rng.gamma(2, 0.5, n)),
        "papers": rng.poisson(np.exp(index + 0.7)) * (rng.random(n) > 0.3),
        "spending": rng.gamma(3, np.exp(index) / 3),
        "share": rng.beta(8 * expit(index), 8 * expit(-index)),
        "peak": index + rng.gumbel(size=n),
        "time": np.minimum(time, end),
        "failed": (time < end) * 1,
        "repeats": rng.integers(1, 4, n),
        "weight": rng.uniform(0.5, 2, n),
        "village": rng.integers(0, 40, n),
    }
    # A nested logit, with λ = 0.5 for bus and rail.
    price, wait = rng.normal(size=(2, 4, n))
    utility = np.array([[0], [0.3], [-0.2], [0.2]]) + 0.6 * price - 0.3 * wait
    odds = np.exp(utility)
    odds[1::2] = odds[1::2] ** 2 / np.sqrt((odds[1::2] ** 2).sum(0))
    columns["mode"] = np.take(MODES, (odds.cumsum(0) < rng.random(n) * odds.sum(0)).sum(0))
    for j, mode in enumerate(MODES):
        columns |= {f"x_{mode}": price[j], f"z_{mode}": wait[j]}
    # Only `luck` moves selection and not the wage.
    luck, u = rng.normal(size=(2, n))
    columns |= {"luck": luck, "seen": (0.4 + 0.3 * x + luck + 0.5 * e + 0.87 * u > 0) * 1}
    columns["wage"] = np.where(columns["seen"], index + e, np.nan)
    columns["cost"] = columns["spending"] * columns["works"]
    columns["part"] = columns["share"] * columns["works"]
    return pd.DataFrame(columns)


def normal_loglike(y, t, theta):
    mean = (t * theta[:, :-1]).sum(1)
    return torch.distributions.Normal(mean, theta["log_sigma"].exp()).log_prob(y)


@dataclass(frozen=True)
class Case:
    function: str
    cls: type
    outcome: str
    keywords: dict = field(default_factory=dict)

    @property
    def is_choice(self):
        return issubclass(self.cls, smdml.ConditionalLogit)

    @property
    def slope(self):
        return "x[bus]" if self.function == "mnlogit" else "x"

    @property
    def x_columns(self):
        return [f"x_{mode}" for mode in MODES] if self.is_choice else ["x"]

    def data(self, n=400, seed=0):
        data = draw(n, seed)
        if self.function == "mnlogit":
            data["mode"] = np.take(MODES, data["level"])
        return data.drop(columns=["x", "z"]) if self.is_choice else data

    def model(self, data, w="", **keywords):
        formula = f"{self.outcome} ~ x + z {'| ' + w if w else ''}"
        return getattr(smf, self.function)(formula, data, **self.keywords | keywords)


CUSTOM = {"loglike": normal_loglike, "param_names": ["Intercept", "x", "z", "log_sigma"]}
CASES = [
    Case("ols", smdml.OLS, "amount"),
    Case("tobit", smdml.Tobit, "hours"),
    Case("intreg", smdml.IntervalRegression, "lower + upper"),
    Case("logit", smdml.Logit, "works"),
    Case("probit", smdml.Probit, "works"),
    Case("ologit", smdml.OrderedLogit, "level"),
    Case("oprobit", smdml.OrderedProbit, "level"),
    Case("poisson", smdml.Poisson, "visits"),
    Case("negativebinomial", smdml.NegativeBinomial, "claims"),
    Case("zipoisson", smdml.ZeroInflatedPoisson, "papers"),
    Case("gamma", smdml.Gamma, "spending"),
    Case("betareg", smdml.Beta, "share"),
    Case("gumbel", smdml.Gumbel, "peak"),
    Case("weibull", smdml.Weibull, "time", {"event": "failed"}),
    Case("heckman", smdml.Heckman, "wage", {"select": "seen ~ x + luck"}),
    Case("twopart", smdml.TwoPart, "cost"),
    Case("fracreg", smdml.FractionalLogit, "part"),
    Case("mnlogit", smdml.MNLogit, "mode"),
    Case("clogit", smdml.ConditionalLogit, "mode"),
    Case("nlogit", smdml.NestedLogit, "mode", {"nests": {"public": ["bus", "rail"]}}),
    Case("custom", smdml.CustomModel, "amount", CUSTOM),
]


@pytest.fixture(params=CASES, ids=lambda case: case.function, scope="session")
def case(request):
    return request.param


@pytest.fixture
def data():
    return draw()


@pytest.fixture
def trips():
    """Wide choice data, with the attributes x and z."""
    return draw(600).drop(columns=["x", "z"])


@pytest.fixture
def quiet():
    """Let a test pass over the warnings that the others treat as errors."""
    warnings.simplefilter("ignore", smdml.SmdmlWarning)
