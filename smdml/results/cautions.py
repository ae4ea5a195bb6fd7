"""Warnings that point at the user's own line."""

from __future__ import annotations

import inspect
import warnings

from smdml.exceptions import SmdmlWarning


def warn(note: str) -> str:
    """Warn of `note`, and return it as a summary repeats it."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("smdml."):
        frame, level = frame.f_back, level + 1
    warnings.warn(note, SmdmlWarning, stacklevel=level)
    return f"Warning: {note}"
