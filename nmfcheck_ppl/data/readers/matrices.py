"""Files that hold a bare matrix: Matrix Market, NumPy, UCI bag-of-words and LDA-C."""

import gzip
import re
from array import array
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import io, sparse

from ...runtime.spelling import option
from ..convert import check_indices
from ..limits import check_size
from .common import Contents, choose, first_existing, open_text, orient, read_labels

LDAC_LINE = re.compile(r"\s*\d{1,10}(\s+\d{1,10}:[^\s:]+)*\s*")
_VALUE = rb"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"


def read_matrix_market(path: Path, *, orientation: str | None = None) -> Contents:
    n_rows, n_columns, n_entries, layout, field, _ = io.mminfo(path)
    # Which side holds the documents is not known yet, and they have the higher limit.
    check_size((max(n_rows, n_columns), min(n_rows, n_columns)), n_entries)
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as file:
        _check_lines(file, [rb"\d+"] * 2 * (layout != "array") + [_VALUE] * (field != "pattern"))
        file.seek(0)
        return orient(io.mmread(_DeclaredReal(file), spmatrix=False), orientation)


def _check_lines(file: IO[bytes], fields: list[bytes]) -> None:
    """SciPy reads 1,200 and 1.0D+02 as 1, and ignores any further fields."""
    bad_line = re.compile(rb"\n(?![ \t]*(?:%b)?[ \t\r]*$)(.*)" % rb"[ \t]+".join(fields), re.M)
    next(line for line in file if line.strip()[:1] not in b"%")  # up to the line of sizes
    while block := file.read(2**20) + file.readline():
        if bad := bad_line.search(b"\n" + block):
            raise ValueError(
                f"The line {bad[1][:80].decode('latin-1').strip()!r} is not an entry of "
                f"{len(fields)} plain numbers, written like 1200 or 1.2e3."
            )


class _DeclaredReal:
    """A Matrix Market stream whose banner says "real" in place of "integer".

    Under "integer", SciPy reads 1.5 and 1e+05 as 1 without a word.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._banner = BytesIO(re.sub(rb"(?i)(unsigned-)?integer", b"real", file.readline()))

    def read(self, size: int = -1) -> bytes:
        return self._banner.read(size) or self._file.read(size)


def read_numpy(path: Path, *, orientation: str | None = None, layer: str | None = None) -> Contents:
    if path.suffix.lower() == ".npy":
        if layer is not None:
            raise ValueError(
                f"{option('layer')} does not apply to a .npy file: it holds one array."
            )
        return orient(np.load(path, mmap_mode="r", allow_pickle=False), orientation)
    with np.load(path, allow_pickle=False) as archive:
        if not {"format", "shape", "data"} <= set(archive):
            return orient(archive[choose("layer", layer, list(archive))], orientation)
        check_size(tuple(sorted(archive["shape"].tolist(), reverse=True)))
    matrix = sparse.load_npz(path)
    check_indices(matrix)
    return orient(matrix, orientation)


def read_uci(path: Path) -> Contents:
    """Three header lines (documents, terms, entries), then "document term count", from 1."""
    with open_text(path) as file:
        header = [file.readline().strip() for _ in range(3)]
        if not all(line.isdigit() for line in header):
            raise ValueError("A UCI file begins with its numbers of documents, terms and entries.")
        n_docs, n_terms, n_entries = map(int, header)
        check_size((n_docs, n_terms), n_entries)
        entries = np.loadtxt(file, dtype=[("doc", "i4"), ("term", "i4"), ("count", "f8")], ndmin=1)
    if len(entries) != n_entries:
        raise ValueError(f"The header promises {n_entries:,} entries, but {len(entries):,} follow.")
    for name, size in [("doc", n_docs), ("term", n_terms)]:
        outside = entries[name][(entries[name] < 1) | (entries[name] > size)]
        if outside.size:
            raise ValueError(f"The {name} id {outside[0]} is outside the header's 1 to {size}.")
    cells = entries["doc"] - 1, entries["term"] - 1
    matrix = sparse.coo_array((entries["count"], cells), shape=(n_docs, n_terms))
    name = path.name.removesuffix(".gz")
    vocabulary = [name.replace("docword", "vocab")] if "docword" in name else []
    terms = _vocabulary(path, *vocabulary, f"{name}.vocab")
    return Contents(matrix, "UCI bag-of-words: each line is document, term, count", terms=terms)


def read_ldac(path: Path, *, terms: Any = None) -> Contents:
    """One document a line: its number of terms, then "term:count" pairs, from 0."""
    indices, counts, indptr = array("q"), array("d"), [0]
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            fields = line.replace(":", " ").split()
            if not LDAC_LINE.fullmatch(line) or len(fields) != 1 + 2 * int(fields[0]):
                raise ValueError(f"Line {number} is not a number N followed by N term:count pairs.")
            indices.extend(map(int, fields[1::2]))
            counts.extend(map(float, fields[2::2]))
            indptr.append(len(indices))
    if terms is None:
        terms = _vocabulary(path, f"{path.name}.vocab", f"{path.stem}.vocab", "vocab.txt")
    n_terms = int(np.max(indices, initial=-1)) + 1
    if terms is not None and len(terms) < n_terms:
        raise ValueError(f"Term id {n_terms - 1} is past the vocabulary of {len(terms):,} terms.")
    shape = len(indptr) - 1, n_terms if terms is None else len(terms)
    check_size(shape, len(indices))
    matrix = sparse.csr_array((np.asarray(counts), np.asarray(indices), indptr), shape=shape)
    return Contents(matrix, "LDA-C: each line is a document", terms=terms)


def _vocabulary(path: Path, *names: str) -> list[str] | None:
    found = first_existing(path.parent, *names)
    return None if found is None else read_labels(found)
