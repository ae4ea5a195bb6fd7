"""Run the code of the README and the manual, and rewrite its printed output and figures.

    python docs/refresh.py [PAGE...]

A page's ``python`` blocks run in order, in one namespace and a scratch folder. A ``text`` block
right after one holds what it prints. An image ``figures/NAME`` is a file that the code saves.
"""

import contextlib
import io
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)


def figures(text):
    """Return the names of the figures that a page shows."""
    return re.findall(r"\]\(figures/(.+?)\)", text)


def run(page):
    """Run a page's code in the current folder, and return its text with the fresh output."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}

    def refreshed(block):
        code, shown = block.groups()
        # Blank lines, so that a traceback gives the line of the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + code
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(source, str(page), "exec"), namespace)
        lines = [line.rstrip() for line in printed.getvalue().strip("\n").splitlines()]
        output = "\n".join(["\n```text", *lines, "```\n"]) if shown else ""
        return f"```python\n{code}```\n{output}"

    plt.switch_backend("agg")
    try:
        return BLOCK.sub(refreshed, text)
    finally:
        plt.close("all")


def main(pages):
    for page in pages:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            text = run(page)
            os.chdir(DOCS)
            for name in figures(text):
                shutil.copy(Path(scratch, name), "figures")
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    sys.path.insert(0, str(DOCS.parent))
    main([Path(name).resolve() for name in sys.argv[1:]] or PAGES)
