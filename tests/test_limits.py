"""Input past a size limit is refused before anything large is allocated."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, pandas as pd
import smdml.formula.api as smf

rng, n = np.random.default_rng(0), 200_000
data = pd.DataFrame({"y": rng.normal(size=n), "x": rng.normal(size=n), "id": np.arange(n) // 4})
data["a"], data["b"] = np.arange(n) % 300, np.arange(n) % 301
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for formula in ["y ~ x + C(id)", "y ~ x | C(id)", "y ~ x + C(a):C(b)"]:
    try:
        smf.ols(formula, data)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_huge_terms_are_named_under_a_memory_cap():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    lines = output.stdout.splitlines()
    assert len(lines) == 3, output.stderr
    assert all(
        term in line for term, line in zip(["C(id)", "C(id)", "C(a):C(b)"], lines, strict=True)
    )
