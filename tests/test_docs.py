"""The code of the README and the manual runs, and gives what the pages show."""

import re
from pathlib import Path

import pytest

import smdml
import smdml.formula.api as smf
from docs import refresh

STALE = "The page is out of date: run python docs/refresh.py"


def wording(text):
    """Return the words of each output. Digits, and so warnings, may differ between machines."""
    outputs = (shown.partition("Warning:")[0] for _, shown in refresh.BLOCK.findall(text))
    return [
        re.findall(r"[^\W\d_]{2,}", output.replace("No check raised a warning", ""))
        for output in outputs
    ]


def read(name):
    return (refresh.DOCS / name).read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")
@pytest.mark.parametrize("page", refresh.PAGES, ids=lambda page: page.name)
def test_a_page_shows_what_its_code_gives(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = read(page)
    assert wording(refresh.run(page)) == wording(text), STALE
    for name in refresh.figures(text):
        assert Path(name).exists()
        assert (refresh.DOCS / "figures" / name).exists(), STALE


def test_refresh_rewrites_only_the_output_under_a_block(tmp_path):
    page = tmp_path / "page.md"
    text = (
        "```python\nx = 6\n```\n\nThen\n\n```python\nprint(x * 7)\n```\n\n```text\n{}\n```\n\nEnd\n"
    )
    page.write_text(text.format("old"), encoding="utf-8")
    assert refresh.run(page) == text.format(42)


def test_the_manual_lists_every_public_name():
    for name in dir(smf):
        assert name.startswith("_") or f"| `{name}`, " in read("models.md")
    for name in smdml.__all__:
        assert name.endswith(("Error", "Warning")) or f"smdml.{name}" in read("api.md")


def test_the_links_of_the_readme_lead_to_files():
    links = re.findall(r"\]\((?!http)([^)#]+)", read("../README.md"))
    assert links
    assert [link for link in links if not (refresh.DOCS.parent / link).exists()] == []
