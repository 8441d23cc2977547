"""A result's tables as CSV files, which a spreadsheet must not take for formulas."""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..checks.misfit import misfit
from ..checks.resampling.descriptions import topic_terms, topics
from ..fits.fit import described_fit
from ..results.inference_data import InferenceData, groups_of
from ..runtime.files import atomic_path

_FORMULA_STARTS = ("=", "+", "-", "@")


def document_shares(idata: InferenceData) -> pd.DataFrame:
    return described_fit(idata).shares.to_pandas()


def exposure_table(idata: InferenceData) -> pd.DataFrame:
    """A row for each topic that a document has, or whose absence its counts speak against."""
    found = groups_of(idata)["exposures"]
    names = [
        "exposure",
        "lower",
        "upper",
        "p_value",
        "present",
        "rival",
        "cosine",
        "expected_cosine",
    ]
    table = found[[name for name in names if name in found]].to_dataframe(["doc", "topic"])
    return table[(table["exposure"] > 0) | (table.get("p_value", 1) <= found.attrs["alpha"])]


# By file: the group that it needs, and its table.
TABLES: dict[str, tuple[str, Callable[[InferenceData], pd.DataFrame]]] = {
    "topics.csv": ("stability", topics),
    "topic_terms.csv": ("stability", topic_terms),
    "document_shares.csv": ("fit", document_shares),
    "exposures.csv": ("exposures", exposure_table),
    "misfit_terms.csv": ("misfit", partial(misfit, by="term")),
    "misfit_documents.csv": ("misfit", partial(misfit, by="doc")),
}


def joined_lists(table: pd.DataFrame) -> pd.DataFrame:
    """The table with text in place of its lists of labels."""
    lists = [name for name, column in table.items() if isinstance(column.iloc[0], list)]
    return table.assign(**{n: [", ".join(map(str, own)) for own in table[n]] for n in lists})


def write_table(idata: InferenceData, path: Path) -> None:
    """The table of that name. If the result lacks it, an older one must not pass for it."""
    needed, table_of = TABLES[path.name]
    if needed in groups_of(idata):
        _write_csv(table_of(idata), path)
    else:
        path.unlink(missing_ok=True)


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text is quoted and numbers are not. The byte-order mark tells Excel that it is UTF-8."""
    table = joined_lists(table).reset_index(allow_duplicates=True)
    rows = table.astype(object).where(table.notna(), None).itertuples(index=False)
    options: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "backslashreplace", "newline": ""}
    with atomic_path(path) as scratch, scratch.open("w", **options) as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_inert, row) for row in (table.columns, *rows))


def _inert(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
