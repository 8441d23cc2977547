import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from nmfcheck_ppl import read_counts

VALUES = np.array([[2, 0, 1, 0], [0, 0, 0, 0], [5, 4, 3, 0]])
DOCS, TERMS = ["a", "b", "c"], ["war", "NA", "tax", "unused"]
TYPES = ["Gene Expression", "Antibody Capture", "Gene Expression", "Gene Expression"]
MATRIX_MARKET = "%%MatrixMarket matrix coordinate integer general\n"


def assert_holds(counts, values=VALUES, docs=None, terms=None):
    np.testing.assert_array_equal(counts.matrix.toarray(), values)
    assert counts.docs.tolist() == (docs or list(range(values.shape[0])))
    assert counts.terms.tolist() == (terms or list(range(values.shape[1])))


def write_lines(path, lines):
    text = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def write_10x_group(group, values):
    matrix = sparse.csc_array(values.T)
    for name in ("data", "indices", "indptr", "shape"):
        group[name] = getattr(matrix, name)
    group["barcodes"] = np.array(DOCS, "S")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("sparse.mtx", lambda path, x: io.mmwrite(path, sparse.coo_array(x))),
        ("dense.mtx", io.mmwrite),
        ("sparse.npz", lambda path, x: sparse.save_npz(path, sparse.csc_array(x))),
        ("dense.npz", np.savez),
        ("dense.npy", np.save),
    ],
)
def test_bare_matrices(tmp_path, name, save):
    save(tmp_path / name, VALUES)
    assert_holds(read_counts(tmp_path / name))
    labels = str(write_lines(tmp_path / "labels.txt", TERMS))
    turned = read_counts(tmp_path / name, orientation="terms-by-docs", docs=labels)
    assert_holds(turned, VALUES.T, docs=TERMS)
    assert turned.orientation == "rows are terms, columns are documents"


def test_matrix_market_integers_with_exponents(tmp_path):
    path = write_lines(tmp_path / "x.mtx.gz", [MATRIX_MARKET + "1 2 1", "1 2 1e+05"])
    assert_holds(read_counts(path), np.array([[0, 100_000]]))


def test_npz_with_several_arrays_or_a_pickle(tmp_path):
    path = tmp_path / "arrays.npz"
    np.savez(path, counts=VALUES, objects=VALUES.astype(object))
    assert_holds(read_counts(path, layer="counts"))
    with pytest.raises(ValueError, match=r"layer=\.\.\. as one of 'counts', 'objects'"):
        read_counts(path)
    with pytest.raises(ValueError, match="pickle"):
        read_counts(path, layer="objects")


def test_uci(tmp_path):
    lines = [3, 4, 5, "1 1 2", "1 3 1", "3 1 5", "3 2 4", "3 3 3"]
    path = write_lines(tmp_path / "docword.toy.txt.gz", lines)
    assert_holds(read_counts(path))
    write_lines(tmp_path / "vocab.toy.txt", TERMS)
    assert_holds(read_counts(path), terms=TERMS)


def test_ldac(tmp_path):
    path = write_lines(tmp_path / "toy.dat", ["2 0:2 2:1", "0", "3 2:3 0:5 1:4"])
    assert_holds(read_counts(path), VALUES[:, :3])
    write_lines(tmp_path / "vocab.txt", TERMS)
    assert_holds(read_counts(path), terms=TERMS)
    with pytest.raises(ValueError, match="past the vocabulary"):
        read_counts(path, terms=TERMS[:2])


def test_10x_folder(tmp_path):
    io.mmwrite(tmp_path / "GSM1_matrix.mtx", sparse.coo_array(VALUES.T))
    write_lines(tmp_path / "GSM1_barcodes.tsv.gz", DOCS)
    features = [f"id\t{name}\t{kind}" for name, kind in zip(TERMS, TYPES, strict=True)]
    write_lines(tmp_path / "GSM1_features.tsv.gz", features)
    for path in (tmp_path, tmp_path / "GSM1_matrix.mtx"):
        assert_holds(read_counts(path), VALUES[:, [0, 2, 3]], DOCS, ["war", "tax", "unused"])
    assert_holds(read_counts(tmp_path, feature_type="all"), VALUES, DOCS, TERMS)
    write_lines(tmp_path / "GSM1_barcodes.tsv.gz", DOCS[:2])
    with pytest.raises(ValueError, match="2 barcodes"):
        read_counts(tmp_path)


def test_10x_with_several_genomes(tmp_path):
    with h5py.File(tmp_path / "old.h5", "w") as file:
        for genome, values in [("hg19", VALUES), ("mm10", 2 * VALUES)]:
            write_10x_group(file.create_group(genome), values)
            file[genome]["gene_names"] = np.array(TERMS, "S")
            (tmp_path / genome).mkdir()
            io.mmwrite(tmp_path / genome / "matrix.mtx", sparse.coo_array(values.T))
            write_lines(tmp_path / genome / "barcodes.tsv", DOCS)
            write_lines(tmp_path / genome / "genes.tsv", [f"id\t{name}" for name in TERMS])
    for path in (tmp_path, tmp_path / "old.h5"):
        assert_holds(read_counts(path, genome="mm10"), 2 * VALUES, DOCS, TERMS)
        with pytest.raises(ValueError, match=r"genome=\.\.\. as one of 'hg19', 'mm10'"):
            read_counts(path)


def test_10x_hdf5_with_feature_types(tmp_path):
    path = tmp_path / "new.h5"
    with h5py.File(path, "w") as file:
        write_10x_group(file.create_group("matrix"), VALUES)
        genomes = ["hg19", "", "mm10", "hg19"]
        for name, texts in {"name": TERMS, "feature_type": TYPES, "genome": genomes}.items():
            file[f"matrix/features/{name}"] = np.array(texts, "S")
    assert_holds(read_counts(path, feature_type="Antibody Capture"), VALUES[:, [1]], DOCS, ["NA"])
    assert_holds(read_counts(path, genome="hg19"), VALUES[:, [0, 3]], DOCS, ["war", "unused"])


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_matrix])
def test_h5ad(tmp_path, wrap):
    path = tmp_path / "cells.h5ad"
    docs, terms = pd.Index(DOCS, dtype=object), pd.Index(TERMS, dtype=object)
    obs = pd.DataFrame({"batch": [1, 2, 1]}, docs)
    adata = anndata.AnnData(wrap(VALUES / 2), obs, pd.DataFrame(index=terms))
    adata.layers["counts"] = wrap(VALUES)
    adata.raw = anndata.AnnData(wrap(VALUES[:, :2]), obs, pd.DataFrame(index=terms[:2]))
    adata.write_h5ad(path)
    counts = read_counts(
        path, layer="counts", metadata=pd.DataFrame({"age": [3, 2, 1]}, docs[::-1])
    )
    assert_holds(counts, VALUES, DOCS, TERMS)
    assert counts.metadata.to_dict("list") == {"batch": [1, 2, 1], "age": [1, 2, 3]}
    assert_holds(read_counts(path, layer="raw"), VALUES[:, :2], DOCS, TERMS[:2])
    assert_holds(read_counts(path, support="non_negative"), VALUES / 2, DOCS, TERMS)
    with pytest.raises(ValueError, match=r"fractional.*'a'.*'tax'.*layer="):
        read_counts(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("big.mtx", MATRIX_MARKET + "9 9 9000000000\n", "the limit"),
        ("short.mtx", MATRIX_MARKET + "2 2 2\n1 1 1\n", "Truncated"),
        ("fraction.mtx", MATRIX_MARKET + "2 2 1\n1 1 1.5\n", "fractional"),
        ("docword.txt", "900000000000\n2\n1\n1 1 1\n", "the limit"),
        ("docword.txt", "2\n2\n2\n1 1 1\n", "promises 2 entries"),
        ("docword.txt", "2\n2\n1\n1 0 1\n", "term id 0"),
        ("toy.ldac", "1 0:1\n2 0:1\n", "Line 2"),
        ("toy.ldac", "1 9999999999:1\n", "the limit"),
        *[(f"x.{end}", "{", "not read.*CSV") for end in ("rds", "biom", "biom.gz", "mallet")],
        *[
            ("value.mtx", f"{MATRIX_MARKET}2 2 2\n1 1 1\n2 2 {value}", "not an entry")
            for value in ("1,200", "1.0D+02", "1 200", "12abc", "1.2.3", "0x10")
        ],
        ("dense.mtx", MATRIX_MARKET.replace("coordinate", "array") + "1 1\n1 2\n", "not an entry"),
        ("ones.mtx", MATRIX_MARKET.replace("integer", "pattern") + "1 1 1\n1 1 7", "not an entry"),
        ("repeat.mtx", MATRIX_MARKET + "2 2 2\n1 1 5\n1 1 -2\n", "negative value: -2"),
        ("docword.txt", "2\n2\n2\n1 1 5\n1 1 -2\n", "negative value: -2"),
        ("toy.ldac", "2 0:1.5 0:1.5\n", "fractional"),
        *[(f"bad.{end}", "text", "") for end in ("xlsx", "parquet", "h5", "h5ad", "npz", "csv.gz")],
    ],
)
def test_bad_files_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_counts(tmp_path / name)


def test_bad_arguments(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    for option in ("sheet", "format", "orientation", "layer"):
        with pytest.raises(ValueError, match=option + "[= ]"):
            read_counts(tmp_path / "x.npy", **{option: "nonsense"})
    with pytest.raises(FileNotFoundError):
        read_counts(tmp_path / "absent.csv")


def test_folders_that_are_not_read(tmp_path):
    for name, message in [("cells.zarr", ".zarr format is not read"), ("texts", "no matrix")]:
        (tmp_path / name).mkdir()
        with pytest.raises(ValueError, match=f"{message}.*The formats read are CSV"):
            read_counts(tmp_path / name)


def test_matrix_market_as_other_programs_space_it(tmp_path):
    lines = ["% a comment", "", "2 2 2", " 1\t1  2.0e0 ", "", "2 1 3."]
    path = tmp_path / "x.mtx"
    path.write_bytes((MATRIX_MARKET.replace("general", "symmetric") + "\r\n".join(lines)).encode())
    assert_holds(read_counts(path), np.array([[2, 3], [3, 0]]))


def test_10x_hdf5_without_genomes(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        write_10x_group(file.create_group("matrix"), VALUES)
        file["matrix/features/name"] = np.array(TERMS, "S")
        file["matrix/features/feature_type"] = np.array(TYPES[:1] * 4, "S")
    assert_holds(read_counts(tmp_path / "x.h5"), VALUES, DOCS, TERMS)
    with pytest.raises(ValueError, match="do not record genomes"):
        read_counts(tmp_path / "x.h5", genome="hg19")


@pytest.mark.parametrize("index", [-1, 2**30])
def test_files_with_an_index_out_of_range(tmp_path, index):
    matrix = sparse.csr_matrix(VALUES)
    anndata.AnnData(matrix, layers={"counts": matrix}).write_h5ad(tmp_path / "x.h5ad")
    with h5py.File(tmp_path / "x.h5ad", "r+") as file:
        file["X/indices"][0] = file["layers/counts/indices"][0] = index
    with h5py.File(tmp_path / "x.h5", "w") as file:
        write_10x_group(file.create_group("hg19"), VALUES)
        file["hg19/gene_names"] = np.array(TERMS, "S")
        file["hg19/indices"][0] = index
    matrix.indices[0] = index
    sparse.save_npz(tmp_path / "x.npz", matrix)
    for name, layer in [("x.h5ad", None), ("x.h5ad", "counts"), ("x.h5", None), ("x.npz", None)]:
        with pytest.raises(ValueError, match=f"{name}: The sparse matrix is damaged"):
            read_counts(tmp_path / name, layer=layer)
