"""Keep a long run's arrays on disk, so that a rerun continues it."""

import hashlib
import json
import os
import re
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .files import atomic_path
from .seeds import as_seed

_FORMAT = 2
_HEADER = "nmfcheck_checkpoint"
_SAVE_EVERY = 2.0  # seconds
# In format 1, the default method drew these models' replicates from a shrunken fit.
_SHRUNKEN = re.compile(r"family=(Poisson|Multinomial)\(\), prior=None, n_fixed=0")


class Checkpoint:
    """A NumPy .npz file of arrays and a JSON header. With no path, it keeps nothing.

    A run that is made of several keeps each in a `part`: a checkpoint inside the same file.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, whole: Checkpoint | None = None
    ) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.settings: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self._parts: dict[str, Checkpoint] = {}
        self._whole, self._due = whole or self, 0.0
        if whole is None and self.path is not None and self.path.exists():
            self._read(self.path)

    def part(self, name: str) -> Checkpoint:
        return self._parts.setdefault(name, Checkpoint(self.path, self._whole))

    def seed(self, given: int | None) -> int:
        """The one that is given, or else that of the saved run, or else a fresh one."""
        return as_seed(self.settings.get("seed") if given is None else given)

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
        """Write the file with these arrays, unless the last write was a moment ago."""
        if self.path is None:
            return
        self.arrays, started = arrays, time.monotonic()
        if started < self._whole._due and not force:
            return
        header, contents = self._whole._contents()
        contents[_HEADER] = json.dumps({"format_version": _FORMAT, **header})
        with atomic_path(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, **contents)
        self._whole._due = started + max(_SAVE_EVERY, 20 * (time.monotonic() - started))

    def finish(self, result: Any) -> None:
        """Keep a result that JSON can hold in place of the work that led to it."""
        self.settings["result"], self._parts = result, {}
        self.save({}, force=True)

    def _contents(self, prefix: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
        headers, arrays = {}, {prefix + name: array for name, array in self.arrays.items()}
        for name, part in self._parts.items():
            headers[name], own = part._contents(f"{prefix}{name}/")
            arrays |= own
        return {"settings": self.settings, "parts": headers}, arrays

    def _restore(self, header: dict[str, Any], arrays: dict[str, Any], place: str = "") -> None:
        self.settings = header["settings"]
        for key, array in arrays.items():
            folder, _, name = key.rpartition("/")
            if folder == place:
                self.arrays[name] = array
        for name, own in header.get("parts", {}).items():
            self.part(name)._restore(own, arrays, f"{place}/{name}" if place else name)

    def _read(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            header = json.loads(str(arrays.pop(_HEADER)))
        except (zipfile.BadZipFile, ValueError, KeyError, IsADirectoryError) as error:
            raise ValueError(
                f"{path} exists and is not a checkpoint. Choose another path."
            ) from error
        if header["format_version"] > _FORMAT:
            raise ValueError(f"{path} was written by a newer nmfcheck_ppl. Upgrade to resume it.")
        self._restore(header, arrays)
        if header["format_version"] == 1:
            self._migrate()

    def _migrate(self) -> None:
        """Format 1 held one bootstrap, without its fit."""
        self.settings["function"] = "bootstrap"
        if self.settings["method"] == "bias_corrected" and _SHRUNKEN.search(self.settings["model"]):
            raise ValueError(
                f"The checkpoint {self.path} cannot be continued: release 0.1.0 drew its "
                "replicates from a shrunken fit, and the test now draws them from the fit itself. "
                "The file is unchanged. Give another path to start again."
            )


def fingerprint(*arrays: np.ndarray) -> str:
    """Tells whether arrays are the ones seen before."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]
