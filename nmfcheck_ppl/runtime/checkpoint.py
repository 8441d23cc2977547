"""Keep a long run's arrays on disk, so that a rerun continues it."""

import json
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .files import atomic_path

FORMAT_VERSION = 1
_HEADER = "nmfcheck_checkpoint"
_SAVE_EVERY = 2.0  # seconds


class Checkpoint:
    """A NumPy .npz file of arrays and a JSON header. With no path, it keeps nothing."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.settings: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self._due = 0.0
        if self.path is not None and self.path.exists():
            self._read(self.path)

    def _read(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                self.arrays = dict(archive)
            header = json.loads(str(self.arrays.pop(_HEADER)))
        except (zipfile.BadZipFile, ValueError, KeyError, IsADirectoryError) as error:
            raise ValueError(
                f"{path} exists and is not a checkpoint. Choose another path."
            ) from error
        if header["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} was written by a newer nmfcheck_ppl. Upgrade to resume it.")
        self.settings = header["settings"]

    def claim(self, **settings: Any) -> None:
        """Say what this run is. A checkpoint of another run is refused, and left as it is."""
        differing = [
            name for name, value in settings.items() if self.settings.get(name, value) != value
        ]
        if differing:
            raise ValueError(
                f"The checkpoint {self.path} belongs to another run, which differs in: "
                f"{', '.join(differing)}. Use the same call, or another path."
            )
        self.settings |= settings

    def save(self, arrays: dict[str, np.ndarray], *, force: bool = False) -> None:
        """Write the arrays, unless the last write was a moment ago."""
        started = time.monotonic()
        if self.path is None or (started < self._due and not force):
            return
        header = json.dumps({"format_version": FORMAT_VERSION, "settings": self.settings})
        contents: dict[str, Any] = {_HEADER: header, **arrays}
        with atomic_path(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, **contents)
        self._due = started + max(_SAVE_EVERY, 20 * (time.monotonic() - started))
