"""What a check has found, as data that can be warned of, printed and saved."""

from __future__ import annotations

import inspect
import warnings
from dataclasses import dataclass

from smdml.exceptions import ConvergenceWarning, SmdmlWarning

#: Why a number has no valid interval, and what to do about it.
LOST = (
    "the data say too little for some W, or a few rows say too much. Keep the range of W in which "
    "the regressors vary with subset=, look for outliers, or make the coefficient constant=."
)
#: The kinds of finding that concern the averages of θ(W) over everyone, and not the fit as such.
OF_AVERAGES = ("lost", "overlap", "influence", "correction")
#: Modules whose frames are not the user's. Decorators add those of the second.
_OURS = ("smdml.", "contextlib")


@dataclass(frozen=True)
class Finding:
    """Something that bears on how far a result can be trusted.

    Attributes
    ----------
    kind
        The check that raised it, such as ``"overlap"`` or ``"convergence"``.
    text
        What was found, and the remedy.
    detail
        A sentence that quotes the data, such as the labels of rows. It is removed with the data.
    """

    kind: str
    text: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".rstrip()

    def warn(self) -> None:
        """Issue the finding as a warning that points at the user's own line."""
        category = ConvergenceWarning if self.kind == "convergence" else SmdmlWarning
        warnings.warn(str(self), category, stacklevel=1 + caller_depth())


def caller_depth() -> int:
    """Return how many frames above the calling function the user's own code is."""
    frame, depth = inspect.currentframe(), -1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame, depth = frame.f_back, depth + 1
    return depth
