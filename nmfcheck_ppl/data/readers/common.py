"""What every reader returns, and the little that they share."""

import gzip
import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

import pandas as pd

from ...runtime.spelling import option
from ..counts import DOCS_IN_ROWS
from ..labels import show

FORMATS_READ = (
    "The formats read are CSV, TSV, .xlsx, Parquet, Matrix Market, .npz, .npy, .h5ad, "
    "Cell Ranger's folders and .h5, UCI bag-of-words and LDA-C."
)


class Contents(NamedTuple):
    """A file's documents x terms values, not yet validated."""

    values: Any
    orientation: str
    docs: Any = None
    terms: Any = None
    metadata: pd.DataFrame | None = None


def orient(values: Any, orientation: str | None, rows: Any = None, columns: Any = None) -> Contents:
    """Put the documents of a plain matrix in its rows."""
    if orientation in (None, "docs-by-terms"):
        return Contents(values, DOCS_IN_ROWS, rows, columns)
    if orientation == "terms-by-docs":
        return Contents(values.T, "rows are terms, columns are documents", columns, rows)
    raise ValueError(
        f'{option("orientation")} must be "docs-by-terms" or "terms-by-docs", not {orientation!r}.'
    )


def extension(path: Path) -> str:
    """The suffix that tells the format, behind any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding or "utf-8-sig")


def read_labels(path: Path, encoding: str | None = None) -> list[str]:
    """One label a line. Anything after a tab, such as a frequency, is left out."""
    with open_text(path, encoding) as file:
        return [line.split("\t")[0].strip() for line in file.read().rstrip().split("\n")]


def first_existing(folder: Path, *names: str) -> Path | None:
    """The first of these files that exists, plain or gzipped."""
    paths = (folder / (name + ending) for name in names for ending in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def choose(name: str, chosen: str | None, choices: Sequence[str]) -> str:
    """The caller's choice, which may be left out when there is only one."""
    if chosen is None and len(choices) == 1:
        return choices[0]
    if chosen is None or chosen not in choices:
        problem = "A choice is needed" if chosen is None else f"There is no {chosen!r}"
        listed = ", ".join(map(show, choices))
        raise ValueError(f"{problem}: pass {option(name, ...)} as one of {listed}.")
    return chosen


def require(module: str) -> ModuleType:
    """Import a library of the `formats` extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading this file needs {module}: pip install 'nmfcheck_ppl[formats]'"
        ) from error
