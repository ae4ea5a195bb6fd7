import warnings

import pytest

import smdml
import smdml.formula.api as smf
from smdml.simulate import Market

SMALL = Market(120, 5, heterogeneity=0, unbalanced=True)


@pytest.fixture(scope="session")
def data():
    """An unbalanced panel in which the third alternative is often missing."""
    rows = SMALL.draw(0)
    rows = rows[(rows.alt < 2) | (rows.y == 1) | (rows.case % 3 > 0)]
    return rows.assign(weight=1 + rows.person % 3, village=rows.person // 3)


@pytest.fixture(scope="session")
def model(data):
    def build(formula="y ~ x0 + x1", rows=data, **keywords):
        return smf.mixlogit(formula, rows, **SMALL.keywords | keywords)

    return build


@pytest.fixture(scope="session")
def normal(model):
    return model().fit()


@pytest.fixture(scope="session")
def lognormal(model):
    return model(random={"x0": "-lognormal", "x1": "normal"}, correlated=True).fit()


@pytest.fixture
def quiet():
    warnings.simplefilter("ignore", smdml.SmdmlWarning)
