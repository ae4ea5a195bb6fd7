"""The file: a zip of ``state.json``, ``arrays/*.npy`` and, if need be, ``objects/*.pickle``."""

from __future__ import annotations

import io
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from smdml.exceptions import StorageError
from smdml.results.storable import File
from smdml.storage.plain import Own, State

VERSION = 1
_HEADER = "state.json"


def write(fname: File, state: State) -> None:
    """Write `state`. A file at the path is replaced only once the new one is complete."""
    pickles = [_pickled(own) for own in state.objects]
    if not isinstance(fname, str | os.PathLike):
        # A zip is written out of order, which a stream such as gzip's does not allow.
        _write(content := io.BytesIO(), state, pickles)
        _binary(fname).write(content.getvalue())
        return
    path = Path(fname).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to save in.")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        with draft.open("wb") as file:
            _write(file, state, pickles)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def read(fname: File, objects: list[Any] | None = None) -> State:
    """Return what `write` wrote; with `objects`, those stand for the file's own."""
    source: Any
    if isinstance(fname, str | os.PathLike):
        source, name = Path(fname).expanduser(), repr(os.fspath(fname))
    else:
        source, name = io.BytesIO(_binary(fname).read()), "This file"
    try:
        with ZipFile(source) as archive:
            header = json.loads(archive.read(_HEADER))
            if (version := header["smdml format"]) > VERSION:
                raise StorageError(
                    f"{name} is in format {version}, and this smdml reads formats up to "
                    f"{VERSION}. Upgrade smdml."
                )
            arrays = [
                np.load(io.BytesIO(archive.read(f"arrays/{k}.npy")), allow_pickle=False)
                for k in range(header["arrays"])
            ]
            names = header["objects"]
            pickles = [archive.read(f"objects/{k}.pickle") for k in range(len(names))]
    except (BadZipFile, KeyError, EOFError) as error:
        raise StorageError(
            f"{name} is cut off or damaged, or was not written by smdml's save(). What "
            "pickle.dump wrote is read by pickle.load."
        ) from error
    if objects is not None:
        return State(header["state"], arrays, [Own("", value) for value in objects])
    return State(header["state"], arrays, list(map(_unpickled, names, pickles)))


def _write(file: IO[bytes], state: State, pickles: list[bytes]) -> None:
    header = {
        "smdml format": VERSION,
        "arrays": len(state.arrays),
        "objects": [own.name for own in state.objects],
        "state": state.tree,
    }
    with ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header, separators=(",", ":")))
        for k, array in enumerate(state.arrays):
            with archive.open(f"arrays/{k}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        for k, content in enumerate(pickles):
            archive.writestr(f"objects/{k}.pickle", content)


def _binary(file: IO[bytes]) -> IO[bytes]:
    if isinstance(file, io.TextIOBase):
        raise StorageError('The file is open as text. Open it with "wb" to save, or "rb" to load.')
    return file


def _pickled(own: Own) -> bytes:
    try:
        return pickle.dumps(own.value, protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise StorageError(
            f"{own.name!r} cannot be saved: lambdas and local functions or classes do not pickle. "
            f"Define it with def or class at the top of a module. ({error})"
        ) from error


def _unpickled(name: str, content: bytes) -> Own:
    try:
        return Own(name, pickle.loads(content))
    except (AttributeError, ImportError) as error:
        raise StorageError(
            f"The saved model uses {name!r}: define or install it before loading. ({error})"
        ) from error
