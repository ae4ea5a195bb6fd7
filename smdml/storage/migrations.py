"""Translate the documents of older formats, so that they give the numbers they gave."""

from __future__ import annotations

from smdml.storage.documents import Document


def upgraded(document: Document, version: int) -> Document:
    """Return the `document` of format `version` in the current format."""
    if version < 2:
        for split in document.get("fit", {}).get("splits", []):
            split["hindsight"] = 0.0
    return document
