"""Counts and lists as error messages print them."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np


def count(number: Any, noun: str = "row") -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[Any], most: int = 6) -> str:
    """Return the first few items, quoted as Python would."""
    items = list(items)
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items[:most]]
    return ", ".join(shown + ["..."] * (len(items) > most))


def suggestion(name: str, known: Iterable[Any]) -> str:
    """Return " Did you mean ...?" if a known name is spelled almost like this one."""
    spellings = {str(other).lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
