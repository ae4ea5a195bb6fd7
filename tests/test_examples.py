"""Every example runs, and the Heckman model of one recovers a known truth."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_prints_a_table_of_estimates(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert "θ(W)" in printed
    assert re.search(r"\(\d+\.\d+\)", printed)
    assert not re.search(r"\b(nan|inf)\b", printed)


TRUTH = pd.Series(
    {
        "wage_Intercept": 1.0,
        "wage_educ": 0.5,
        "work_Intercept": 0.3,
        "work_educ": 0.4,
        "work_kids": -0.8,
        "log_sigma": np.log(0.7),
        "atanh_rho": np.arctanh(0.6),
    }
)


def selected_wages(spread, n=4000):
    """Draw workers and others. Age moves two parameters by `spread`, around TRUTH."""
    rng = np.random.default_rng(0)
    age, noise, kids, u, e = rng.normal(size=(5, n))
    educ = 0.5 * age + noise
    wage = 1 + spread * np.sin(age) + (0.5 + 0.3 * spread * age) * educ + 0.7 * (0.6 * u + 0.8 * e)
    works = 0.3 + 0.4 * educ - 0.8 * kids + u > 0
    columns = {"inlf": works * 1, "lwage": np.where(works, wage, np.nan)}
    return pd.DataFrame(columns | {"educ": educ, "kids": kids, "age": age})


@pytest.mark.parametrize(("spread", "w"), [(0, None), (1, ["age"])], ids=["classical", "with W"])
def test_heckman_recovers_the_truth(spread, w):
    heckman = runpy.run_path(str(EXAMPLES / "heckman_wages.py"))["heckman"]
    res = heckman(selected_wages(spread), ["educ"], ["educ", "kids"], w).fit()
    assert res.nobs == 4000
    assert ((res.params - TRUTH).abs() < 3.5 * res.bse).all()
    assert (res.bse < 0.15).all()
