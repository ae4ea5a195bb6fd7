"""statsmodels' two kinds of summary, with exports that escape what users have named."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

from smdml.results.export import Grid, csv_lines, escape, write_excel
from smdml.results.storable import File

_WIDTH = 78
_PADS = {"l": str.ljust, "c": str.center, "r": str.rjust}


@dataclass(frozen=True)
class Report:
    """What a summary says: pairs of a label and a fact, tables, and notes."""

    title: str
    facts: Sequence[tuple[str, str]]
    tables: Sequence[pd.DataFrame]
    notes: Sequence[str] = field(default_factory=list)

    def fact_rows(self) -> list[list[str]]:
        """Return the facts in two columns."""
        pairs = [(f"{label.rstrip(':')}:", fact) for label, fact in self.facts]
        half = (len(pairs) + 1) // 2
        sides = zip_longest(pairs[:half], pairs[half:], fillvalue=("", ""))
        return [[*left, *right] for left, right in sides]


class Table(SimpleTable):
    """One table of a summary."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid.printed())
        self.grid = grid

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self, width: int = _WIDTH, **_: object) -> str:
        """Return the table as text, stretched to at least `width` characters."""
        rows = self.grid.printed()
        sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
        spare = max(width - sum(sizes) - 2 * (len(sizes) - 1), 0)
        stretched = [k for k, align in enumerate(self.grid.aligns) if align != "l"]
        for turn, k in enumerate(stretched):
            sizes[k] += (spare + turn) // len(stretched)
        pads = [_PADS[align] for align in self.grid.aligns]
        lines = [
            "  ".join(pad(cell, size) for pad, cell, size in zip(pads, row, sizes, strict=True))
            for row in rows
        ]
        if self.grid.header:
            lines.insert(1, "-" * len(lines[0]))
        rule = "=" * len(lines[0])
        return "\n".join([rule, *map(str.rstrip, lines), rule])

    def as_latex_tabular(self, center: bool = True, **_: object) -> str:
        """Return a booktabs ``tabular``."""
        return _centred(self.grid.latex()) if center else self.grid.latex()

    def as_html(self, **_: object) -> str:
        """Return the table in HTML."""
        return self.grid.html()

    def as_csv(self, **_: object) -> str:
        """Return the table as CSV."""
        return csv_lines(self.grid.cells())


class _Exports:
    """Every format of a title, tables and notes."""

    title: str | None

    def _parts(self) -> tuple[list[Grid], list[str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self) -> str:
        """Return the summary as plain text."""
        grids, notes = self._parts()
        tables = [Table(grid) for grid in grids]
        width = max(table.as_text().index("\n") for table in tables)
        lines = [(self.title or "").center(width).rstrip(), "=" * width]
        lines += [table.as_text(width).partition("\n")[2] for table in tables]
        wrapped = [textwrap.fill(note, width, break_on_hyphens=False) for note in notes]
        return "\n".join(lines + wrapped)

    def as_latex(self, label: str | None = None) -> str:
        r"""Return the summary in LaTeX, which needs ``\usepackage{booktabs}``.

        With a `label` it is a floating table, whose caption is the title.
        """
        grids, notes = self._parts()
        title, parts = escape(self.title or "", "latex"), [grid.latex() for grid in grids]
        if title and not label:
            parts.insert(0, rf"\textbf{{{title}}}")
        if notes:
            lines = "\\par\n".join(escape(note, "latex") for note in notes)
            parts.append(f"\\parbox{{0.8\\linewidth}}{{\\centering\\footnotesize {lines}}}")
        body = _centred("\n\n\\medskip\n".join(parts))
        if not label:
            return body
        return f"\\begin{{table}}\n\\caption{{{title}}}\\label{{{label}}}\n{body}\n\\end{{table}}"

    def as_html(self) -> str:
        """Return the summary in HTML."""
        grids, notes = self._parts()
        title = [f"<p><b>{escape(self.title, 'html')}</b></p>"] if self.title else []
        small = [f'<p style="font-size:90%;margin:.2em 0">{escape(n, "html")}</p>' for n in notes]
        return "\n".join(title + [grid.html() for grid in grids] + small)

    def as_csv(self) -> str:
        """Return the summary as CSV, with every digit of the estimates."""
        return csv_lines(self._sheet())

    def to_excel(self, path: File) -> None:
        """Write the summary to an ``.xlsx`` file."""
        write_excel(self._sheet(), path)

    def _sheet(self) -> list[Sequence[object]]:
        grids, notes = self._parts()
        tables = [row for grid in grids for row in [*grid.cells(), []]]
        return [*([[self.title]] if self.title else []), *tables, *([note] for note in notes)]


class Summary(_Exports, summary.Summary):
    """What ``summary()`` returns. ``tables[1]`` holds the estimates."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.title = report.title
        grids = [Grid(report.fact_rows(), "lrlr"), *map(Grid.of_frame, report.tables)]
        self.tables = [Table(grid) for grid in grids]
        self.add_extra_txt(report.notes)

    def _parts(self) -> tuple[list[Grid], list[str]]:
        return [table.grid for table in self.tables], (self.extra_txt or "").splitlines()


class Summary2(_Exports, summary2.Summary):
    """What ``summary2()`` returns. Its ``tables`` are DataFrames."""

    @classmethod
    def of(cls, report: Report, float_format: str | None = None) -> Summary2:
        """Lay out a report."""
        out = cls()
        out.add_title(report.title)
        out.add_array(report.fact_rows())
        for table in report.tables:
            out.add_df(table, float_format=float_format)
        out.extra_txt = list(report.notes)
        return out

    def _parts(self) -> tuple[list[Grid], list[str]]:
        grids = [
            Grid.of_frame(table, setting["float_format"], setting["align"])
            if setting["index"]
            else Grid(table.to_numpy().tolist(), ("lr" * table.shape[1])[: table.shape[1]])
            for table, setting in zip(self.tables, self.settings, strict=True)
        ]
        return grids, self.extra_txt


class Printable:
    """Findings that print, and show in a notebook, as their summary."""

    def _report(self) -> Report:
        raise NotImplementedError

    def summary(self) -> Summary:
        """Return the findings to read or export."""
        return Summary(self._report())

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def summary_col(
    results: Sequence[LikelihoodModelResults], stars: bool = True, **options: object
) -> Summary2:
    """Put fits, targets and statsmodels results side by side, with stars, N and clusters.

    This is `statsmodels.iolib.summary2.summary_col`, whose options it takes, with booktabs
    rules, CSV, and names escaped in every format.
    """
    results = list(results)
    facts: dict[str, Callable[[LikelihoodModelResults], str]] = {
        "N": lambda result: f"{result.nobs:.0f}"
    }
    if any(map(_clusters, results)):
        facts["Clusters"] = _clusters
    if any(map(_first_stage_f, results)):
        facts["First-stage F"] = _first_stage_f
    panels = [own.record.panel_facts() for own in results if hasattr(own, "record")]
    for label in dict.fromkeys(label for own in panels for label in own if own[label]):
        facts[label] = partial(_panel_fact, label)
    options.setdefault("info_dict", facts)
    # Some versions of statsmodels would sort the rows by name.
    names = (name for result in results for name in result.model.data.param_names)
    options.setdefault("regressor_order", list(dict.fromkeys(names)))
    table = Summary2()
    made = summary2.summary_col(results, stars=stars, **options)
    table.add_df(made.tables[0], align="c")
    table.extra_txt = made.extra_txt
    return table


def _clusters(result: LikelihoodModelResults) -> str:
    return str(getattr(result, "n_groups", None) or "")


def _first_stage_f(result: LikelihoodModelResults) -> str:
    stages = getattr(result, "first_stage", {}) if hasattr(result, "record") else {}
    return ", ".join(f"{own.f_excluded:.1f}" for own in stages.values())


def _panel_fact(label: str, result: LikelihoodModelResults) -> str:
    return result.record.panel_facts()[label] if hasattr(result, "record") else ""


def _centred(latex: str) -> str:
    return f"\\begin{{center}}\n{latex}\n\\end{{center}}"
