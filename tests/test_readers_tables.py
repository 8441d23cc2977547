import csv
import gzip
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nmfcheck_ppl import read_counts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = "doc,war,NA,tax\na,3,0,1200\nb,0,2,5\nc,3,1,0\n"
FRAME = pd.DataFrame([[3, 0, 1200], [0, 2, 5], [3, 1, 0]], list("abc"), ["war", "NA", "tax"])
LONG = "doc,term,count\na,war,3\nb,NA,2\na,tax,1000\nb,tax,5\nc,war,3\nc,NA,1\na,tax,200\n"
SEMICOLONS = CLEAN.replace(",", ";")
BARE = "3,0,1200\n0,2,5\n3,1,0\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="counts.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_counts(tmp_path / name, **options)

    return write_and_read


def assert_reads_as(counts, frame=FRAME):
    assert counts.docs.tolist() == frame.index.tolist()
    assert counts.terms.tolist() == frame.columns.tolist()
    np.testing.assert_array_equal(counts.matrix.toarray(), frame)


SAME_COUNTS = {
    "clean": (CLEAN, {}),
    "semicolons": (SEMICOLONS, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "typed tab": (CLEAN.replace(",", "\t"), {"sep": "\\t"}),
    "aligned": (FRAME.to_string(), {}),
    "padded": (CLEAN.replace(",", " , "), {}),
    "byte-order mark": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "gzip": (gzip.compress(CLEAN.encode()), {"name": "counts.csv.gz"}),
    "title": ("Word counts, final\n\n" + SEMICOLONS, {}),
    "padded title": ("Word counts,,,\n,,,\n" + CLEAN, {}),
    "blank rows": (CLEAN.replace("\n", "\n\n,,,\n"), {}),
    "blank columns": ("".join(f",{line},\n" for line in CLEAN.split()), {}),
    "blank corner": (CLEAN.removeprefix("doc"), {}),
    "R's corner": (CLEAN.removeprefix("doc,"), {}),
    "thousands": (CLEAN.replace("1200", '"1,200"'), {"decimal": "."}),
    "thousands by space": (CLEAN.replace("1200", "1\u202f200"), {}),
    "decimal comma": (SEMICOLONS.replace("1200", "1.200,00"), {}),
    "exponent": (CLEAN.replace("1200", "1.2e+03"), {}),
    "exponent like thousands": (CLEAN.replace("1200", "1.200E+03"), {}),
    "labels last": (FRAME.assign(sample=FRAME.index).to_csv(index=False), {}),
    "row numbers": (FRAME.reset_index(names="sample").to_csv(), {}),
    "blank zeros": (CLEAN.replace(",0", ","), {"blank": "0"}),
    "transposed": (FRAME.T.to_csv(), {"orientation": "terms-by-docs"}),
    "no labels": (BARE, {"docs": FRAME.index, "terms": FRAME.columns}),
    "no ids": ("war,NA,tax\n" + BARE, {"docs": FRAME.index}),
    "no header": (CLEAN.split("\n", 1)[1], {"header": "no", "terms": FRAME.columns}),
    "long": (LONG, {}),
    "long, other names": (LONG.replace("doc,term,count", "i,j,x"), {"format": "long"}),
    "long, named": (LONG.replace("doc,term,count", "i,j,x"), {"columns": "i,j,x"}),
}


@pytest.mark.parametrize("case", SAME_COUNTS)
def test_tables_as_people_save_them(read, case):
    text, options = SAME_COUNTS[case]
    assert_reads_as(read(text, **options))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Total,6,3,1205\n", "Left out the row 'Total'"),
        (FRAME.assign(Sum=FRAME.sum(axis=1)).to_csv(), "Left out the column 'Sum'"),
        (CLEAN + "\nSource: the archive\n", "Left out line 6"),
    ],
)
def test_warns_of_what_it_leaves_out_or_doubts(read, text, message):
    with pytest.warns(UserWarning, match=message):
        assert_reads_as(read(text))


def test_doubtful_totals_are_kept_with_a_warning(read):
    with pytest.warns(UserWarning, match="'Yhteensä' is the sum"):
        assert read(CLEAN + "Yhteensä,6,3,1205\n").shape == (4, 3)
    with pytest.warns(UserWarning, match="'Total' is named like a total"):
        assert read(CLEAN + "Total,6,3,9999\n").shape == (4, 3)
    assert read(CLEAN.replace("war", "total")).shape == (3, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("doc,war\n", "no rows"),
        (CLEAN.replace("1200", '"1,200"'), "Line 2, column 'tax'.*1200 or 1.2.*decimal="),
        (SEMICOLONS.replace("1200", "1.200"), "1.2 or 1200.*decimal="),
        (CLEAN.replace("1200", "1,200"), "Line 2 has 5 cells, where others have 4"),
        (CLEAN.replace("2,5", "2"), "Line 3 has 3 cells"),
        (CLEAN.replace("2,5", ",5"), "Line 3, column 'NA' has a blank cell.*blank=0"),
        (CLEAN.replace("2,5", "NA,5"), "Line 3, column 'NA' has 'NA'"),
        (CLEAN.replace("2,5", "2.5,5"), "fractional.*'b'.*'NA'"),
        (CLEAN.replace("b,", '"b,'), "quoting"),
        (CLEAN.replace("b,", ","), "Line 3 has no label"),
        ("id,x,y,z\n" + CLEAN, "Line 2.*one header row"),
        (CLEAN.encode("utf-16"), "encoding="),
        (CLEAN.split("\n", 1)[1], "header="),
        ("0,1,2\n" + BARE, "header="),
        ("accession,war,tax\n17,1,0\n12,0,2\n40,3,3\n", "row_labels="),
        ("i,j,x\n1,1,5\n1,2,3\n2,1,1\n3,2,8\n", 'format="long"'),
        (LONG + "a,war,-2\n", "negative value: -2.0 at document 'a', term 'war'"),
        (LONG + "a,war,0.5\na,war,0.5\n", "fractional"),
        (LONG + "a\0,war,1\n", "NUL"),
        (LONG + "Total,war,1\n", "'Total', looks like totals"),
        (LONG + "Total,,1211\n", "Line 9 has no label"),
        (LONG + "a,Total,1203\nb,Total,7\nc,Total,4\n", "term 'Total' holds totals"),
        (FRAME.assign(patient_id=[7, 9, 8]).to_csv(), "'patient_id' may hold ids"),
    ],
)
def test_names_the_cause_instead_of_guessing(read, text, message):
    with pytest.raises(ValueError, match=f"counts.csv: .*{message}"):
        read(text)


def test_numeric_ids_are_labels_and_keep_their_zeros(read):
    rows = ",war,tax\n007,1,0\n012,0,2\n040,3,3\n"
    expected = pd.DataFrame([[1, 0], [0, 2], [3, 3]], ["007", "012", "040"], ["war", "tax"])
    assert_reads_as(read(rows), expected)
    assert_reads_as(read("doc_id" + rows), expected)
    assert_reads_as(read(expected.reset_index(names="doc_id").to_csv()), expected)
    assert_reads_as(read(expected.assign(sampleID=expected.index).to_csv(index=False)), expected)
    assert_reads_as(read("accession" + rows, row_labels="yes"), expected)


def test_long_columns_are_found_by_name(read):
    counts = read(",n,word,document,year\n1,2,war,a,1790\n2,3,tax,b,1800\n3,1,tax,a,1790\n")
    assert_reads_as(counts, pd.DataFrame([[2, 1], [0, 3]], ["a", "b"], ["war", "tax"]))
    assert "'document' is documents" in counts.orientation


def test_long_labels_that_look_alike(read):
    with pytest.warns(UserWarning, match="look alike.*'a', 'A'"):
        assert read(LONG + "A,war,1\n").shape == (4, 3)


def test_metadata_columns(read):
    text = FRAME.assign(party=list("xyx"), year=[1, 2, 3]).to_csv()
    counts = read(text, metadata_columns="party,year")
    assert_reads_as(counts)
    assert counts.metadata.to_dict("list") == {"party": list("xyx"), "year": [1, 2, 3]}
    with pytest.raises(ValueError, match=r"'party'.*metadata_columns="):
        read(text)
    text = "doc,term,n,year\na,war,1,1790\nb,war,2,1800\na,tax,1,1790\n"
    assert read(text, metadata_columns="year").metadata.year.to_dict() == {"a": 1790, "b": 1800}
    with pytest.raises(ValueError, match="'year' varies within document 'a'"):
        read(text + "a,law,1,1791\n", metadata_columns="year")


def test_metadata_file_is_joined_by_label(read, tmp_path):
    path = tmp_path / "about.csv"
    path.write_text("Speeches\nyear;name\n3;c\n1;a\n9;other\n2;b\n")
    assert read(CLEAN, metadata=str(path)).metadata.year.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="lacks the documents 'd'"):
        read(CLEAN + "d,1,1,1\n", metadata=path)
    path.write_text('"","id","party"\n"1",3,"c"\n"2",1,"a"\n"3",2,"b"\n')
    with pytest.raises(ValueError, match="'', 'id' each name the documents"):
        read("id,war,tax\n1,1,2\n2,3,4\n3,1,1\n", metadata=path)
    path.write_text("party\nWhig\nNational Union\nWhig\n")
    with pytest.warns(UserWarning, match="by position"):
        assert read(BARE, metadata=path).metadata.party[1] == "National Union"


@pytest.mark.parametrize(
    "text",
    [
        "Mutation Types\tS1\tS2\nA[C>A]A\t3\t1\nT[T>G]C\t0\t2\n",
        ",S1,S2\nA[C>A]A,3,1\nT[T>G]C,0,2\n",
        "Mutation type,Trinucleotide,S1,S2\nC>A,ACA,3,1\nT>G,TTC,0,2\n",
    ],
)
def test_mutation_catalogues_have_samples_in_columns(read, text):
    counts = read(text, "catalogue.txt")
    assert_reads_as(counts, pd.DataFrame([[3, 0], [1, 2]], ["S1", "S2"], ["A[C>A]A", "T[T>G]C"]))
    assert counts.orientation == "rows are terms, columns are documents"


def test_excel(tmp_path):
    path = tmp_path / "counts.xlsx"
    with pd.ExcelWriter(path) as writer:
        FRAME.to_excel(writer, sheet_name="Counts", startrow=3, startcol=1)
        writer.sheets["Counts"]["A1"] = "Word counts"
        FRAME.T.to_excel(writer, sheet_name="Other")
        pd.Series(["Collected in 2020"]).to_excel(writer, sheet_name="Notes", index=False)
    assert_reads_as(read_counts(path, sheet="Counts"))
    with pytest.raises(ValueError, match=r"sheet=\.\.\. as one of 'Counts', 'Other'[.]"):
        read_counts(path)


def test_parquet(tmp_path, monkeypatch):
    path = tmp_path / "counts.parquet"
    long = FRAME.stack().rename_axis(["doc", "term"]).to_frame("count")
    for table in (FRAME, FRAME.reset_index(), long, long.reset_index()):
        table.to_parquet(path)
        assert_reads_as(read_counts(path))
    numbered = FRAME.set_axis(pd.Index([7, 3, 5], name="accession"))
    numbered.to_parquet(path)
    assert_reads_as(read_counts(path), numbered)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"\[formats\]"):
        read_counts(path)


@pytest.mark.parametrize("key", ["index", "column"])
@pytest.mark.parametrize(
    "ids", [pd.RangeIndex(1, 4), pd.RangeIndex(1, 4, name="id"), pd.RangeIndex(3, name="speech")]
)
def test_parquet_keeps_consecutive_ids(tmp_path, ids, key):
    frame = FRAME.set_axis(ids)
    frame.to_parquet(tmp_path / "counts.parquet")
    about = pd.DataFrame({"party": list("xyz")}, ids)
    about = about if key == "index" else about.reset_index(names="who").iloc[::-1]
    about.to_parquet(tmp_path / "about.parquet", index=None if key == "index" else False)
    about.to_csv(tmp_path / "about.csv", index=key == "index")
    for name in ("about.parquet", "about.csv"):
        counts = read_counts(tmp_path / "counts.parquet", metadata=tmp_path / name)
        assert_reads_as(counts, frame)
        assert counts.metadata.party.tolist() == list("xyz")


def test_parquet_of_a_slice_keeps_its_column_of_ids(tmp_path):
    frame = FRAME.reset_index(names="sample").set_axis(pd.RangeIndex(10, 13))
    for rows in (slice(None), slice(2)):
        frame[rows].to_parquet(tmp_path / "counts.parquet")
        assert_reads_as(read_counts(tmp_path / "counts.parquet"), FRAME[rows])


def test_unlabelled_documents_take_metadata_by_position(read, tmp_path):
    path = tmp_path / "about.csv"
    path.write_text("party,order\nA,2\nB,1\nC,0\n")
    with pytest.warns(UserWarning, match="by position"):
        metadata = read(BARE, metadata=path).metadata
    assert metadata.to_dict("list") == {"party": list("ABC"), "order": [2, 1, 0]}
    with pytest.raises(ValueError, match="3 rows for 4 unlabelled documents"):
        read("3,3,3\n" + BARE, metadata=path, format="wide")
    path.write_text("party,doc_id\nA,2\nB,1\nC,0\n")
    assert read(BARE, metadata=path).metadata.party.tolist() == list("CBA")


def test_ranks_do_not_reorder_numbered_documents(read, tmp_path):
    path, text = tmp_path / "about.csv", FRAME.reset_index(drop=True).to_csv()
    path.write_text("party,order\nA,2\nB,1\nC,0\n")
    with pytest.raises(ValueError, match=r"'order' may number.*rename it 'id'"):
        read(text, metadata=path)
    path.write_text(path.read_text().replace("order", "id"))
    assert read(text, metadata=path).metadata.party.tolist() == list("CBA")


def test_many_documents_named_like_totals(read):
    n = 100_000  # one pass over the table for each would take many minutes
    lines = "".join(f"Total RNA {i},w{i},{1 + i % 3}\n" for i in range(n))
    assert read("doc,term,count\n" + lines).shape == (n, n)
    with pytest.warns(UserWarning, match="and 45 more is named like a total") as caught:
        read("doc,war\n" + "".join(f"Total RNA {i},1\n" for i in range(50)))
    assert len(caught) == 1


def test_nul_in_a_column_of_facts(read):
    with pytest.raises(ValueError, match="NUL"):
        read("doc,war,party\na,1,x\0y\nb,2,z\n", metadata_columns="party")


@pytest.mark.parametrize("corner", [None, False, "doc"])
@pytest.mark.parametrize("last", ["qq", "q;qq"])
def test_a_comma_file_whose_labels_hold_semicolons(read, corner, last):
    docs, terms = ["q1;q", "q;q", "q;1q", last], ["qq", "q1q", "q;q"]
    frame = pd.DataFrame([[3, 0, 1], [0, 2, 5], [3, 1, 0], [1, 1, 7]], docs, terms)
    assert_reads_as(read(frame.to_csv(index_label=corner)), frame)


def test_a_semicolon_file_with_a_comma_on_every_line(read):
    counts = read("doc;war, peace\na;1,5\nb;2,5\n", support="non_negative")
    assert_reads_as(counts, pd.DataFrame({"war, peace": [1.5, 2.5]}, ["a", "b"]))


def labels(size):
    words = st.text('xyzé,;|" 1', max_size=4).map(lambda middle: f"q{middle}q")
    return st.lists(words, min_size=size, max_size=size, unique=True)


@pytest.mark.filterwarnings("ignore:.*sum of the others")
@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    arrays(int, (4, 3), elements=st.integers(0, 10**7)).filter(np.any),
    labels(4),
    labels(3),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([None, False, "doc"]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, values, docs, terms, sep, quote, corner):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    frame = pd.DataFrame(values, docs, terms)
    frame.to_csv(path, sep=sep, quoting=quote, index_label=corner)
    assert_reads_as(read_counts(path), frame)
