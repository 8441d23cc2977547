"""Output files are checked before the work, and JSON holds no NaN."""

import json
import os
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..reporting.exports import TABLES
from ..results.left_out import reason_of
from ..results.netcdf import netcdf_file

RESULT, REPORT = "result.nc", "report.html"
Written = tuple[list[Path], list[str]]  # the files, and why any others failed


def output_paths(args: Namespace) -> list[Path]:
    if args.command == "report":
        return [args.out or netcdf_file(args.file).with_name(REPORT)]
    if args.out is None:
        return []
    is_folder = args.command in ("demo", "check")
    return [args.out / name for name in (RESULT, REPORT, *TABLES)] if is_folder else [args.out]


def check_output(args: Namespace, path: Path) -> None:
    """Refuse a path that cannot be written, or that holds something not ours to replace."""
    inputs = [v.resolve() for n, v in vars(args).items() if n != "out" and isinstance(v, Path)]
    checkpoint = vars(args).get("checkpoint")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if path.resolve() in inputs:
        raise FileExistsError(f"{path} is an input of this command. Choose another --out.")
    if checkpoint and checkpoint.resolve() in path.resolve().parents:
        raise NotADirectoryError(f"Cannot write {path}: {checkpoint} is the checkpoint's file.")
    if os.path.lexists(path) and not args.force:
        raise FileExistsError(f"{path} exists. Pass --force to replace it.")
    check_folder(path)


def check_folder(path: Path) -> None:
    """Whether `path` and its folders can be made. Only a trial tells, and it leaves nothing."""
    nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not nearest.is_dir():
        raise NotADirectoryError(f"Cannot write {path}: {nearest} is not a folder.")
    try:
        with tempfile.TemporaryDirectory(prefix=".nmfcheck-", dir=nearest) as trial:
            for name in path.absolute().relative_to(nearest).parts:
                Path(trial, name).mkdir(exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot write {path} in {nearest}: {error.strerror}.") from error


def write_files(args: Namespace, *writers: Callable[[Path], object]) -> Written:
    """Write each file that can be written, so that one failure does not lose the whole work."""
    files, failures = [], []
    for path, write in zip(output_paths(args), writers, strict=False):
        try:
            check_output(args, path)  # again, since a file may have appeared during the work
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path)
            files += [path] * path.exists()  # a result may lack a table
        except Exception as error:
            failures.append(f"{path} was not written. {reason_of(error)}")
    return files, failures


def as_json(facts: dict[str, Any]) -> str:
    """Tables become lists of rows. NaN and infinity, which JSON lacks, become null."""
    loose = json.dumps(facts, default=_plain)
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.reset_index().to_dict("records")
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)
