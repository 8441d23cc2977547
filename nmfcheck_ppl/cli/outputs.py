"""Output files are checked before the work, and JSON holds no NaN."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def check_outputs(args: Namespace, *paths: Path) -> None:
    """Refuse paths that cannot be written, or that hold something that is not ours to replace."""
    inputs = [v for n, v in vars(args).items() if n != "out" and isinstance(v, Path)]
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
        if any(path.resolve() == other.resolve() for other in inputs):
            raise FileExistsError(f"{path} is an input of this command. Choose another --out.")
        if os.path.lexists(path) and not args.force:
            raise FileExistsError(f"{path} exists. Pass --force to replace it.")
        check_folder(path)


def check_folder(path: Path) -> None:
    """Whether the folder of `path` can be made and written to. Nothing is made yet."""
    nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not nearest.is_dir():
        raise NotADirectoryError(f"Cannot write {path}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {path}: {nearest} is read-only.")


def claim(args: Namespace, *paths: Path) -> None:
    """Check again, since files may have appeared during the work, and make the folders."""
    check_outputs(args, *paths)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)


def as_json(facts: dict[str, Any]) -> str:
    """Tables become lists of rows. NaN and infinity, which JSON lacks, become null."""
    loose = json.dumps(facts, default=_plain)
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.reset_index().to_dict("records")
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)
