"""What results need of the model that they hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from torch import Tensor

from smdml.design import Design
from smdml.inference.fit import Fit
from smdml.likelihood.likelihood import Likelihood

if TYPE_CHECKING:
    from smdml.results.fitted import Results


@dataclass(frozen=True)
class Outcome:
    """Something that a model predicts, and that regressors have an effect on.

    Attributes
    ----------
    method
        The family's method ``method(y, eta)``, which returns (n,) or (q, n).
    description
        What it is, to follow "Effects on": ``"the observed outcome, E[y]"``.
    labels
        The names of its q rows (alternatives, levels, nests); empty for one number a row.
    """

    method: str
    description: str
    labels: tuple[str, ...] = ()


class Model(Protocol):
    """A model, as its results see it."""

    #: statsmodels' record of the data. ``data.param_names`` lists the names of θ.
    data: Any

    @property
    def design(self) -> Design:
        """The fitted rows."""

    @property
    def endog_names(self) -> str:
        """The outcome's name, as one string."""

    @property
    def title(self) -> str:
        """The model's name in a summary: ``"Conditional Logit"``."""

    @property
    def terms(self) -> Mapping[str, Sequence[int]]:
        """The positions in θ of each term's parameters. ``log_sigma`` is a term of its own."""

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        """What ``which=`` may name. The first is the default."""

    @property
    def exponentiated(self) -> str | None:
        """What exp(θ) is called, such as ``"Odds ratios"``; None where it is not the custom."""

    @property
    def results_class(self) -> type[Results]:
        """`Results`, or a subclass that adds this model's own statistics."""

    def likelihood_of(self, design: Design) -> Likelihood:
        """Return the likelihood on the fitted, shifted or new rows.

        New rows have no outcome: any finite number stands in for it.
        """

    def without_data(self) -> Model:
        """Return a copy that holds no row, but can still put new data on the fitted terms."""

    def null_llf(self) -> float:
        """Return the maximised log-likelihood without regressors; NaN where there is none."""

    def refit(self, fit: Fit, y: Tensor, cov_type: str, seed: int) -> Fit:
        """Repeat `fit` on the outcomes `y` (c, n), with no warnings and no progress bar."""
