"""Every example runs."""

import re
import runpy
from pathlib import Path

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
