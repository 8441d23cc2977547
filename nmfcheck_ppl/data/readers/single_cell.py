"""Cell Ranger's folders and HDF5 files, and AnnData."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from ...runtime.spelling import option
from ..convert import check_indices
from ..counts import unpack
from ..labels import show_some
from ..limits import check_size
from .common import FORMATS_READ, Contents, choose, first_existing, read_labels, require
from .matrices import read_matrix_market


def read_h5ad(path: Path, *, layer: str | None = None) -> Contents:
    adata = require("anndata").read_h5ad(path, backed="r")
    try:
        check_size(adata.shape)
        values, docs, terms, metadata, orientation = unpack(adata, layer)
    finally:
        adata.file.close()
    return Contents(values, orientation, docs, terms, metadata)


def read_10x(path: Path, *, genome: str | None = None, feature_type: str | None = None) -> Contents:
    is_hdf5 = path.is_file() and h5py.is_hdf5(path)
    matrix, barcodes, features = (_load_hdf5 if is_hdf5 else _load_folder)(path, genome)
    if matrix.shape != (len(features), len(barcodes)):
        raise ValueError(
            f"The matrix has shape {matrix.shape}, but there are {len(features):,} features "
            f"and {len(barcodes):,} barcodes. If those are not its labels, pass "
            f"{option('format', 'mtx')}."
        )
    if genome is not None:
        if "genome" not in features:
            raise ValueError(f"{option('genome')} cannot apply: these files do not record genomes.")
        features = features[features.genome == choose("genome", genome, features.genome.unique())]
    # Antibody and guide counts are on another scale than genes, so they are not mixed unasked.
    types = features["type"].unique().tolist()
    kind = feature_type or ("Gene Expression" if "Gene Expression" in types else None)
    if kind != "all":
        kind = choose("feature_type", kind, types)
        features = features[features["type"] == kind]
    values = matrix.T if len(features) == matrix.shape[0] else matrix.tocsr()[features.index].T
    orientation = f"10x: columns (barcodes) are documents, rows ({kind} features) are terms"
    return Contents(values, orientation, barcodes, features["name"].tolist())


def label_files(matrix_path: Path) -> tuple[Path, Path] | None:
    """The barcodes and features beside a matrix, with its prefix (as in GEO's downloads)."""
    prefix = re.sub(r"matrix\.mtx.*|(?!.*matrix\.mtx)[^_]*$", "", matrix_path.name)
    barcodes = first_existing(matrix_path.parent, f"{prefix}barcodes.tsv")
    features = first_existing(matrix_path.parent, f"{prefix}features.tsv", f"{prefix}genes.tsv")
    return (barcodes, features) if barcodes and features else None


def _find_matrix(folder: Path, genome: str | None) -> Path:
    patterns = "*matrix.mtx*", "*.mtx*", "*/matrix.mtx*", "*/*/matrix.mtx*", "*matrix.h5"
    found = next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])
    if not found:
        raise ValueError(f"The folder holds no matrix. {FORMATS_READ}")
    # Cell Ranger 1 and 2 keep each genome in a subfolder, with a genes.tsv.
    genomes = {file.parent.name: file for file in found if file.parent.parent == folder}
    if genomes and (genome or all(first_existing(file.parent, "genes.tsv") for file in found)):
        return genomes[choose("genome", genome, list(genomes))]
    if len(found) > 1 or found[0].suffix == ".h5" or folder not in found[0].parents[:2]:
        raise ValueError(f"Give the path of the matrix to read: {show_some(map(str, found))}.")
    return found[0]


def _load_folder(path: Path, genome: str | None) -> tuple[Any, list[str], pd.DataFrame]:
    path = _find_matrix(path, genome) if path.is_dir() else path
    files = label_files(path)
    if files is None:
        raise ValueError(f"{path.name} needs barcodes.tsv and features.tsv or genes.tsv beside it.")
    table = pd.read_csv(files[1], sep="\t", header=None, dtype=str, na_filter=False)
    features = pd.DataFrame({"name": table.get(1, table[0])})
    features["type"] = table.get(2, "Gene Expression")
    if features["type"].str.isdecimal().all():  # STARsolo's junctions: chromosome, start, end
        features = pd.DataFrame({"name": table[0] + ":" + table[1] + "-" + table[2], "type": "SJ"})
    if genome == path.parent.name:
        features["genome"] = genome
    return read_matrix_market(path).values, read_labels(files[0]), features


def _load_hdf5(path: Path, genome: str | None) -> tuple[Any, list[str], pd.DataFrame]:
    with h5py.File(path, "r") as file:
        names = [name for name in file if f"{name}/barcodes" in file]
        if not names:
            raise ValueError(
                f"This is not Cell Ranger's HDF5. For AnnData, pass {option('format', 'h5ad')}."
            )
        if "matrix/features" in file:
            group = file["matrix"]
            stored = {"name": "name", "type": "feature_type", "genome": "genome"}
            found = group["features"]
            features = pd.DataFrame({k: _texts(found[v]) for k, v in stored.items() if v in found})
        else:
            genome = choose("genome", genome, names)
            group = file[genome]
            features = pd.DataFrame(
                {"name": _texts(group["gene_names"]), "type": "Gene Expression", "genome": genome}
            )
        shape = tuple(np.ravel(group["shape"]).tolist())
        check_size(shape[::-1], group["data"].size)
        parts = tuple(group[name][()] for name in ("data", "indices", "indptr"))
        matrix = sparse.csc_array(parts, shape=shape)
        check_indices(matrix)
        return matrix, _texts(group["barcodes"]), features


def _texts(dataset: h5py.Dataset) -> list[str]:
    return dataset.asstr("utf-8")[()].tolist()
