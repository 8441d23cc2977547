import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from nmfcheck_ppl import Counts
from nmfcheck_ppl.data.counts import as_counts
from nmfcheck_ppl.data.limits import MAX_TERMS

VALUES = np.array([[2, 0, 1, 0], [0, 0, 0, 0], [5, 0, 3, 7]])
DOCS, TERMS = ["a", "b", "c"], ["war", "unused", "tax", "peace"]
FRAME = pd.DataFrame(VALUES, DOCS, TERMS)
CONTAINERS = {
    "list": lambda x: x.tolist(),
    "float16": lambda x: x.astype(np.float16),
    "uint64": lambda x: x.astype(np.uint64),
    "big-endian": lambda x: x.astype(">f8"),
    "fortran": np.asfortranarray,
    "object": lambda x: x.astype(object),
    "masked": np.ma.array,
    "frame": pd.DataFrame,
    "nullable": lambda x: pd.DataFrame(x).astype("Int64"),
    "arrow": lambda x: pd.DataFrame(x).astype("int64[pyarrow]"),
    "sparse frame": lambda x: pd.DataFrame(x).astype(pd.SparseDtype(int, 0)),
    "sparse frame of ones": lambda x: pd.DataFrame(x).astype(pd.SparseDtype(int, 1)),
    "xarray": xr.DataArray,
    "csr_matrix": sparse.csr_matrix,
    **{
        name: getattr(sparse, f"{name}_array")
        for name in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
    },
}


@pytest.fixture
def counts():
    return Counts(FRAME, metadata={"party": ["x", "y", "x"]})


@pytest.mark.parametrize("container", CONTAINERS)
@settings(derandomize=True, deadline=None, max_examples=10)
@given(
    arrays(int, st.tuples(st.integers(1, 5), st.integers(1, 5)), elements=st.integers(0, 3)).filter(
        np.any
    )
)
def test_every_container_gives_the_same_canonical_matrix(container, values):
    matrix = Counts(CONTAINERS[container](values)).matrix
    assert isinstance(matrix, sparse.csr_array)
    assert matrix.has_canonical_format
    assert matrix.data.all()
    assert matrix.dtype == matrix.indices.dtype == matrix.indptr.dtype == np.int32
    np.testing.assert_array_equal(matrix.toarray(), values)


def test_dense_input_of_several_blocks():
    values = np.random.default_rng(0).poisson(0.1, (2500, 1000))
    np.testing.assert_array_equal(Counts(values).matrix.toarray(), values)


@pytest.mark.parametrize(
    ("dtype", "value"), [(np.uint8, 200), (bool, 1), (np.int32, 2**31 - 1), (float, 3)]
)
def test_duplicates_are_summed_without_overflow_or_change_to_the_input(dtype, value):
    X = sparse.csr_array((np.array([value, 0, value], dtype), [2, 0, 2], [0, 3]), shape=(1, 3))
    assert Counts(X).matrix.data.tolist() == [2 * value]
    assert (X.data.tolist(), X.indices.tolist()) == ([value, 0, value], [2, 0, 2])


def test_input_is_not_shared():
    X = sparse.csr_array(VALUES.astype(np.int32))
    counts = Counts(X)
    X.data[:] = 0
    assert counts.matrix.sum() == 18


def test_sparse_input_costs_about_one_copy():
    n = 4_000_000
    index = np.arange(n, dtype=np.int32)
    X = sparse.csr_array((np.ones(n, np.int32), index, np.append(index[::1000], np.int32(n))))
    tracemalloc.start()
    Counts(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n + 25e6  # the copy, and a fixed allowance for one block


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csc_array, pd.DataFrame])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, "negative.*'b'.*'tax'.*layer=.*gaussian"),
        (0.5, "fractional.*'b'.*'tax'.*layer=.*Tweedie"),
        (np.nan, "missing.*'b'.*'tax'"),
        (np.inf, "infinite.*'b'.*'tax'"),
        (1e17, "too large.*'b'.*'tax'"),
    ],
)
def test_first_bad_cell_is_named(wrap, value, message):
    values = VALUES.astype(float)
    values[1, 2] = values[2, 0] = value
    with pytest.raises(ValueError, match=message):
        Counts(wrap(values), docs=DOCS, terms=TERMS)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ma.array(VALUES, mask=VALUES == 0), "masked.*document 0, term 1"),
        (FRAME.astype("Int64").mask(FRAME == 7), "missing.*'c'.*'peace'"),
        ([[1, None]], "missing.*term 1"),
        ([[1, 2], [3, "x"]], "Column 1 is not numeric: document 1 has 'x'"),
        (FRAME.assign(party="Whig"), "Column 'party' is not numeric"),
        (FRAME.assign(day=pd.Timestamp("2020")), "Column 'day' is not numeric"),
        (VALUES * 1j, "not numeric"),
        (np.zeros((0, 3)), "empty"),
        (np.zeros((2, 3)), "Every cell"),
        ([1, 2], "shape"),
        ([[1, 2], [3]], "differ in length"),
        ("counts.csv", "read_counts"),
        (sparse.coo_array((1, MAX_TERMS + 1)), "terms; the limit"),
        (sparse.coo_array((10**12, 2)), "documents; the limit"),
        (FRAME.set_axis(["a", None, "c"]), "position 1 has a missing label"),
    ],
)
def test_refusals(X, message):
    with pytest.raises(ValueError, match=message):
        Counts(X)


def test_supports(counts):
    real = Counts([[0.5, -1]], support="real")
    assert real.matrix.data.tolist() == [0.5, -1]
    assert as_counts(counts) is as_counts(counts, support="non_negative") is counts
    assert Counts(counts, support="real").matrix.dtype == np.float64
    assert as_counts(Counts(FRAME, support="real")).matrix.dtype == np.int32
    with pytest.raises(ValueError, match="negative"):
        as_counts(real, support="non_negative")
    with pytest.raises(ValueError, match=r"zero.*'a'.*'unused'"):
        as_counts(counts, support="positive")
    with pytest.raises(ValueError, match="support must be"):
        Counts(FRAME, support="whole")


def test_anndata_layers():
    obs = pd.DataFrame({"type": ["B", "T", "B"]}, DOCS)
    adata = anndata.AnnData(np.log1p(VALUES), obs, pd.DataFrame(index=TERMS))
    adata.layers["counts"] = sparse.csr_matrix(VALUES)
    counts = Counts(adata, layer="counts")
    assert (counts.matrix.sum(), counts.terms.tolist()) == (18, TERMS)
    assert counts.grouping("type").to_dict() == {"a": "B", "b": "T", "c": "B"}
    with pytest.raises(ValueError, match=r"'a'.*'war'.*layer="):
        Counts(adata)
    with pytest.raises(ValueError, match=r"\['counts'\]"):
        Counts(adata, layer="umis")


def test_xarray_is_read_by_its_dimension_names():
    coords = {"term": TERMS, "doc": DOCS, "year": ("doc", [1, 2, 3])}
    counts = Counts(xr.DataArray(VALUES.T, coords, ("term", "doc")))
    np.testing.assert_array_equal(counts.matrix.toarray(), VALUES)
    assert counts.metadata.year.to_dict() == {"a": 1, "b": 2, "c": 3}


def test_repeated_labels_stay_separate():
    with pytest.warns(UserWarning, match="Repeated document labels"):
        counts = Counts(VALUES, docs=["a", "a", "a-1"], metadata=pd.Series({"a-1": 2, "a": 1}))
    assert counts.docs.tolist() == ["a", "a-2", "a-1"]
    assert counts.metadata[0].tolist() == [1, 1, 2]


def test_metadata_is_joined_by_label():
    table = pd.DataFrame({"year": [3, 9, 1, 2], "id": ["c", "other", "a", "b"]})
    for metadata in (table, table.set_index("id")):
        assert Counts(FRAME, metadata=metadata).metadata.year.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="lacks the documents 'b'"):
        Counts(FRAME, metadata=table[:3])
    with pytest.raises(ValueError, match="more than one row for 'a'"):
        Counts(FRAME, metadata=table.replace("other", "a"))


@pytest.mark.parametrize(
    "docs",
    [
        [0, -1],
        ["a", "c"],
        slice(0, None, 2),
        [True, False, True],
        pd.Series({"b": False, "c": True, "a": True}),
    ],
)
def test_select(counts, docs):
    selected = counts.select(docs, min_docs=2)
    assert selected.matrix.toarray().tolist() == [[2, 1], [5, 3]]
    assert selected.terms.tolist() == ["war", "tax"]
    assert selected.metadata.party.to_dict() == {"a": "x", "c": "x"}


def test_select_keeps_the_order_asked_for_and_the_original_positions():
    selected = Counts(VALUES).select([2, 0], [3, 0])
    assert selected.matrix.toarray().tolist() == [[7, 5], [0, 2]]
    assert selected.select(pd.Index([2])).matrix.sum() == 12


@pytest.mark.parametrize(
    ("docs", "message"), [(["z"], "'z'"), ([3], "position 3"), ([True], "mask"), ([], "empty")]
)
def test_bad_selection(counts, docs, message):
    with pytest.raises(ValueError, match=message):
        counts.select(docs)


def test_grouping(counts):
    shuffled = pd.Series({"b": "y", "c": "x", "a": "x"}, name="side")
    for by, name in [("party", "party"), (shuffled, "side"), (["x", "y", "x"], "group")]:
        groups = counts.grouping(by)
        assert (groups.name, groups.index.tolist(), groups.tolist()) == (name, DOCS, list("xyx"))
    for by, message in [
        ("era", "no column 'era'.*'party'"),
        (["x", None, "x"], "missing labels.*'b'"),
        (shuffled[:2], "lacks the documents 'a'"),
        (["x"], "each of the 3 documents"),
    ]:
        with pytest.raises(ValueError, match=message):
            counts.grouping(by)


def test_repr(counts):
    assert "3 documents x 4 terms, 5 nonzeros (41.7%), total 18" in repr(counts)
    assert "rows are documents, columns are terms" in repr(counts)


@pytest.mark.parametrize("index", [-1, 4, 2**30])
@pytest.mark.parametrize("format", ["csr", "csc", "bsr", "coo", "lil"])
def test_an_index_out_of_range_is_refused(format, index):
    X = sparse.csr_array(VALUES).asformat(format)
    indices = X.col if format == "coo" else X.rows[0] if format == "lil" else X.indices
    indices[0] = index
    with pytest.raises(ValueError, match=r"damaged.*shape \(3, 4\)"):
        Counts(X)


@pytest.mark.parametrize("indptr", [[0, 2**30, 2, 5], [0, 2, 2, 0], [0, 2, 2, 9], [-9, 2, 2, 5]])
def test_row_pointers_out_of_range_are_refused(indptr):
    X = sparse.csr_array(VALUES)
    X.indptr[:] = indptr
    with pytest.raises(ValueError, match="damaged"):
        Counts(X)


NUL = ["a", "b\0c", "d"]


@pytest.mark.parametrize(
    "options",
    [
        {"docs": NUL},
        {"terms": [*NUL, "e"]},
        {"docs": pd.CategoricalIndex(NUL)},
        {"docs": pd.MultiIndex.from_arrays([NUL, DOCS])},
        {"metadata": {"party": NUL}},
        {"metadata": pd.DataFrame({"party": [None, *NUL[1:]]}, dtype="category")},
        {"metadata": {NUL[1]: DOCS}},
    ],
)
def test_text_that_cannot_be_saved_is_refused(options):
    with pytest.raises(ValueError, match=r"b\\x00c.* holds a NUL"):
        Counts(VALUES, **options)


def test_groups_that_cannot_be_saved_are_refused(counts):
    with pytest.raises(ValueError, match="NUL"):
        counts.grouping(NUL)


def test_consecutive_ids_are_labels():
    about = pd.DataFrame({"id": [1, 2, 3, 4], "party": list("wxyz")})
    frame = FRAME.set_axis(pd.RangeIndex(1, 4, name="id"))
    assert Counts(frame, metadata=about).metadata.party.tolist() == list("wxy")
    with pytest.raises(ValueError, match="each name the documents"):
        Counts(frame.rename_axis(None), metadata=about)
    ranked = pd.DataFrame({"rank": [3, 2, 1]}, frame.index)
    for docs in (frame.index, frame.index.rename(None)):
        counts = Counts(frame, docs=docs, metadata=ranked)
        assert counts.select(slice(None)).metadata["rank"].tolist() == [3, 2, 1]
