"""Counts from a file: tell its format, call that reader, attach labels and metadata."""

import inspect
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from ...runtime.spelling import option
from ..counts import Counts
from ..labels import are_positions, as_labels, as_metadata, index_by_ids
from ..support import Support, check_entries
from .common import FORMATS_READ, Contents, choose, extension, open_text, read_labels
from .grids import PARQUET, WORKBOOKS, read_grid, read_parquet, refuse_unnamed, split_header
from .layout import names_ids
from .matrices import LDAC_LINE, read_ldac, read_matrix_market, read_numpy, read_uci
from .numbers import with_types
from .single_cell import label_files, read_10x, read_h5ad
from .tables import read_table

READERS: dict[str, Callable[..., Contents]] = {
    "table": read_table,
    "wide": read_table,
    "long": read_table,
    "mtx": read_matrix_market,
    "numpy": read_numpy,
    "10x": read_10x,
    "h5ad": read_h5ad,
    "uci": read_uci,
    "ldac": read_ldac,
}
_FOR_EVERY_FORMAT = ("format", "metadata", "docs", "terms", "support", "encoding")
_EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", *WORKBOOKS, *PARQUET), "table"),
    **dict.fromkeys((".npz", ".npy"), "numpy"),
    **dict.fromkeys((".h5", ".hdf5"), "10x"),
    **dict.fromkeys((".ldac", ".lda-c"), "ldac"),
    ".h5ad": "h5ad",
}
_UNREADABLE = re.compile(
    r"\.(xls|ods|rds|rda|rdata|pkl|pickle|mat|loom|zarr|h5seurat|h5mu|biom|qza|mallet|json|feather"
    r"|zip|tar|tgz|bz2|xz)"
)


def read_counts(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    orientation: str | None = None,
    metadata: Any = None,
    docs: Any = None,
    terms: Any = None,
    support: Support = "counts",
    layer: str | None = None,
    genome: str | None = None,
    feature_type: str | None = None,
    columns: str | Sequence[str] | None = None,
    metadata_columns: str | Sequence[str] | None = None,
    header: bool | str | None = None,
    row_labels: bool | str | None = None,
    sheet: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    blank: float | str | None = None,
    encoding: str | None = None,
) -> Counts:
    """Read counts from a file or a Cell Ranger folder.

    Most files need no option. When a file can be read in two ways, the error names the option
    that settles it. Every option may be a plain string.

    Parameters
    ----------
    path : str or path
        CSV or TSV, Excel, Parquet, Matrix Market, .npz or .npy, a 10x folder or .h5, .h5ad,
        UCI bag-of-words, LDA-C or a SigProfiler catalogue. Text may be gzipped.
    format : {"table", "wide", "long", "mtx", "numpy", "10x", "h5ad", "uci", "ldac"}, optional
        By default, told from the file's name and first lines. A table is wide or long.
    orientation : {"docs-by-terms", "terms-by-docs"}, optional
        The file's rows and columns, for wide tables, Matrix Market and NumPy. Documents are
        in rows by default, except in the tables of known tools, such as featureCounts.
    metadata : path or DataFrame, optional
        Facts about the documents, joined by label and added to any that the file holds.
    docs, terms : path or sequence, optional
        Labels, or a file with one on each line.
    support : {"counts", "non_negative", "positive", "real"}
        The values allowed.
    layer : str, optional
        The layer of an .h5ad, or the array of an .npz that holds several.
    genome, feature_type : str, optional
        The 10x features to keep. The type defaults to "Gene Expression"; "all" keeps all.
    columns : str or sequence, optional
        A long table's document, term and count columns, as in ``"speech,word,n"``.
    metadata_columns : str or sequence, optional
        Columns of a table that describe its rows and hold no counts, as in ``"year,party"``.
        ``""`` says that there are none.
    header, row_labels : bool or {"yes", "no"}, optional
        Whether a table's first row, and its first column, hold labels.
    sheet : str, optional
        The worksheet, when more than one holds a table.
    sep, decimal : str, optional
        A table's separator, and its decimal mark ("." or ",").
    blank : float, optional
        The number that a table's blank cells stand for. By default they are an error.
    encoding : str, optional
        Of text tables and of label and metadata files. The default is UTF-8.

    Returns
    -------
    Counts
        Its ``orientation`` states which way the file was read.

    Raises
    ------
    ValueError
        If the file is malformed or ambiguous, or its values are outside the support.

    Examples
    --------
    >>> with open("counts.csv", "w") as file:
    ...     print("doc,war,tax", "a,2,0", "b,1,4", sep="\\n", file=file)
    >>> nc.read_counts("counts.csv").terms.tolist()
    ['war', 'tax']
    """
    options = dict(locals())  # a reader gets those that its signature names
    docs, terms = _load_labels(docs, encoding), _load_labels(terms, encoding)
    with _reading(path) as file:
        format = format or _find_format(file, orientation, encoding)
        reader = READERS[choose("format", format, list(READERS))]
        accepted = inspect.signature(reader).parameters
        for name, value in options.items():
            if value is not None and name not in (*accepted, *_FOR_EVERY_FORMAT):
                raise ValueError(f"{option(name)} does not apply to the format {format!r}.")
        options |= {"path": file, "format": format, "terms": terms}
        contents = reader(**{name: options[name] for name in accepted})
        docs = contents.docs if docs is None else docs
        terms = contents.terms if terms is None else terms
        counts = Counts(contents.values, docs=docs, terms=terms, support=support)
        check_entries(contents.values, support, counts.docs, counts.terms)
        if contents.metadata is not None:
            counts.metadata = as_metadata(contents.metadata.set_axis(counts.docs), counts.docs)
    counts.orientation = contents.orientation
    if metadata is not None:
        ids = as_labels(docs, counts.shape[0], "document")  # before repeats were renamed
        if isinstance(metadata, str | PathLike):
            with _reading(metadata) as file:
                metadata = _read_metadata(file, ids, encoding)
        for name, column in as_metadata(metadata, ids).set_axis(counts.docs).items():
            counts.metadata[name] = column
    return counts


def _find_format(path: Path, orientation: str | None, encoding: str | None) -> str:
    suffix = extension(path)
    if _UNREADABLE.fullmatch(suffix):
        raise ValueError(f"The {suffix} format is not read, so export the counts. {FORMATS_READ}")
    if path.is_dir():
        return "10x"
    if suffix in (".mtx", ".mm"):
        is_plain = orientation is not None and "matrix.mtx" not in path.name
        return "10x" if label_files(path) and not is_plain else "mtx"
    if suffix in _EXTENSIONS:
        return _EXTENSIONS[suffix]
    with open_text(path, encoding) as file:
        head = [file.readline() for _ in range(4)]
    if head[0].startswith("%%MatrixMarket"):
        return "mtx"
    if all(line.strip().isdigit() for line in head[:3]) and len(head[3].split()) == 3:
        return "uci"
    if ":" in "".join(head) and all(LDAC_LINE.fullmatch(line) for line in head if line.strip()):
        return "ldac"
    return "table"


def _load_labels(labels: Any, encoding: str | None) -> Any:
    if not isinstance(labels, str | PathLike):
        return labels
    with _reading(labels) as file:
        return read_labels(file, encoding)


@contextmanager
def _reading(path: str | PathLike[str]) -> Iterator[Path]:
    """Turn whatever a library says of a bad file into a ValueError that names the file."""
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"No such file or folder: {file}")
    try:
        yield file
    except UnicodeError as error:
        raise ValueError(
            f"{file}: This is not text in the expected encoding. Save it as UTF-8, or pass "
            f"another, such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}."
        ) from error
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error
    except PermissionError:
        raise
    except (OSError, EOFError, LookupError, OverflowError, BadZipFile, zlib.error) as error:
        raise ValueError(f"{file}: The file could not be read: {error}") from error


def _read_metadata(path: Path, docs: pd.Index, encoding: str | None) -> pd.DataFrame:
    """A table with a header, indexed by its column of document ids."""
    if extension(path) in PARQUET:
        return read_parquet(path)
    grid = read_grid(path, sep=None, encoding=encoding, sheet=None, ids=docs.astype(str))
    table = split_header(grid).reset_index(drop=True)
    refuse_unnamed(table.columns[1:])
    if not table.columns.is_unique:
        raise ValueError("The metadata's columns need distinct names.")
    # Any column of ranks would name unlabelled documents, so its heading must say that it does.
    keys = table[list(filter(names_ids, table))] if are_positions(docs) else table
    key = index_by_ids(keys, docs).index.name
    if key and not names_ids(key) and _is_numbering(docs) and not _is_numbering(table[key]):
        raise ValueError(
            f"The column {key!r} may number the documents, or rank them. If it numbers them, "
            "rename it 'id'. If not, replace it with a column 'id' that does."
        )
    if key is not None or not are_positions(docs):
        # Without a key, the join will name the ids that the first column lacks.
        return with_types(table.set_index(table.columns[0] if key is None else key))
    if len(table) != len(docs):
        raise ValueError(f"It has {len(table):,} rows for {len(docs):,} unlabelled documents.")
    message = "The documents have no labels, so the metadata was matched to them by position."
    warnings.warn(message, stacklevel=2)
    return with_types(table)


def _is_numbering(labels: pd.Index | pd.Series) -> bool:
    """pandas and AnnData write 0, 1, 2 for documents that have no labels."""
    return all(label == str(position) for position, label in enumerate(labels))
