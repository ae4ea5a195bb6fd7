"""A wheel, an sdist and a git URL each give a package that runs outside the checkout.

Each is installed alone into a folder of its own, and uses this environment's dependencies.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]
JOB = """
import numpy as np, pandas as pd, smdml, smdml.formula.api as smf
x, w, e = np.random.default_rng(0).normal(size=(3, 400))
data = pd.DataFrame({"y": (x + w + e).clip(0), "x": x, "w": w})
smf.tobit("y ~ x | w", data).fit(n_folds=2, n_rep=1).save("fit")
res = smdml.load("fit")
assert abs(res.params["x"] - 1) < 4 * res.bse["x"] < 1
print(smdml.__file__, res.get_margeff(), sep="\\n")
"""


def run(*command, cwd, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sources(package):
    return {path.relative_to(package) for path in package.rglob("*.py")}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, since building leaves files behind."""
    copy = tmp_path_factory.mktemp("source") / "smdml"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*build", "dist", "*.egg-info")
    return shutil.copytree(ROOT, copy, ignore=litter)


def wheel(checkout):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", "..", ".", cwd=checkout)
    return next(checkout.parent.glob("*.whl"))


def sdist(checkout):
    build = "from setuptools import build_meta; build_meta.build_sdist('..')"
    run(sys.executable, "-c", build, cwd=checkout)
    return next(checkout.parent.glob("*.tar.gz"))


def git(checkout):
    if shutil.which("git") is None:
        pytest.skip("needs git")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("build", [git, sdist, wheel])
def test_the_main_job_runs_once_installed(build, checkout, tmp_path):
    site = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, build(checkout), cwd=tmp_path)
    assert sources(site / "smdml") == sources(checkout / "smdml")
    assert (site / "smdml" / "py.typed").exists() and list(site.glob("*.dist-info/**/LICENSE"))
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"smdml"}
    printed = run(
        sys.executable, "-c", JOB, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert printed.startswith(str(site)) and "Debiased" in printed


def test_every_import_is_declared_with_a_lowest_version():
    imported = set()
    for path in (ROOT / "smdml").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    required = re.search(r"install_requires=\[(.*?)\]", (ROOT / "setup.py").read_text(), re.DOTALL)
    assert imported - {"smdml", *sys.stdlib_module_names} == {*re.findall(r'"(\w+)>=', required[1])}
