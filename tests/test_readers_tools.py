"""What the field's tools write is read with no option."""

from pathlib import Path

import pandas as pd
import pytest

from nmfcheck_ppl import read_counts
from nmfcheck_ppl.cli.commands import fixed_factors_of
from nmfcheck_ppl.cli.flags import parse

from .test_readers_tables import assert_reads_as

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CASES = Path(__file__).parent / "cases"
GENES = pd.DataFrame([[5, 0, 9], [7, 3, 1]], ["s1", "s2"], ["g1", "g2", "g3"])
CHANNELS = [f"A[C>A]{base}" for base in "ACGT"]
CELLS = pd.DataFrame([[2, 1, 0, 0], [0, 0, 4, 0], [3, 0, 0, 1]], ["cellA", "cellB", "cellC"])

FILES = {
    "featurecounts.txt": GENES.set_axis(["a.bam", "b.bam"]),
    "otu_table.tsv": pd.DataFrame(GENES.to_numpy(), ["sA", "sB"], ["otu1", "otu2", "otu3"]),
    "cn_catalogue.tsv": pd.DataFrame(
        [[4, 0, 7], [1, 2, 3]],
        ["t1", "t2"],
        ["0:homdel:0-100kb", "1:LOH:0-100kb", "2:het:1Mb-10Mb"],
    ),
    "r_one_sample.tsv": pd.DataFrame([[4, 0, 7, 2]], ["tumour1"], CHANNELS),
    "strand_three_labels.tsv": pd.DataFrame(
        [[4, 0, 7, 2], [1, 2, 3, 5]],
        ["t1", "t2"],
        [f"{strand}:{channel}" for strand in "UT" for channel in CHANNELS[:2]],
    ),
    "starsolo_velocyto/spliced.mtx": CELLS.rename(columns=lambda i: f"gene{i + 1}"),
    "starsolo_junctions": CELLS.rename(columns=lambda i: f"chr1:{i + 1}00-{i + 1}50"),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "table.txt").write_text(text.replace("|", "\t"))
        return read_counts(tmp_path / "table.txt", **options)

    return write_and_read


@pytest.mark.parametrize("name", FILES)
def test_files(name):
    assert_reads_as(read_counts(CASES / name), FILES[name])


@pytest.mark.parametrize(
    "text",
    [
        "Geneid|Length|s1|s2\ng1|301|5|7\ng2|601|0|3\ng3|201|9|1\n",
        "#OTU ID|s1|s2|taxonomy\ng1|5|7|k__A; p__B\ng2|0|3|k__A\ng3|9|1|k__C\n",
        "label|Group|numOtus|g1|g2|g3|\n0.03|s1|3|5|0|9|\n0.03|s2|3|7|3|1|\n",
    ],
)
def test_annotations_are_no_counts(read, text):
    assert_reads_as(read(text), GENES)


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ((CASES / "htseq_summary_rows.tsv").read_text(), "'__no_feature', '__ambiguous'"),
        ("gene|s1|s2\nN_unmapped|90|80\ng1|5|7\ng2|0|3\ng3|9|1\n", "'N_unmapped'"),
        (GENES.assign(__no_feature=400).to_csv(), "'__no_feature'"),
        ("Representative_Sequence|total|s1|s2\ng1|12|5|7\ng2|3|0|3\ng3|10|9|1\n", ".*'total'"),
    ],
)
def test_summaries_are_left_out_with_a_warning(read, text, left_out):
    with pytest.warns(UserWarning, match=f"Left out {left_out}"):
        assert_reads_as(read(text), GENES)


def test_mothurs_cutoffs_are_not_mixed(read):
    with pytest.raises(ValueError, match="Keep the lines of one 'label'"):
        read("label|Group|numOtus|g1|g2\n0.03|s1|2|5|1\n0.05|s1|2|6|0\n")


@pytest.mark.parametrize(
    "channel", ["C>A", "T:AC>CA", "A[AC>CA]G", "T:1:Del:C:0", "9+:het:>40Mb", "clustered_trans"]
)
def test_other_catalogues(read, channel):
    assert_reads_as(read(f"Type|s1|s2\n{channel}|5|7\n"), GENES[["g1"]].set_axis([channel], axis=1))


def test_pentanucleotides(read):
    assert read("Type,Context,s1\nC>A,AACGT,5\n").terms.tolist() == ["AA[C>A]GT"]


def test_one_column_from_r_or_under_a_title(read, tmp_path):
    assert_reads_as(
        read_counts(CASES / "r_one_sample.tsv", header="yes"), FILES["r_one_sample.tsv"]
    )
    about = tmp_path / "about.txt"
    about.write_text("party\nb\tWhig\na\tTory\n")
    for head in ('"2020"\n', "Title\ndoc|2020\n"):
        counts = read(f"{head}a|3\nb|4\n", metadata=about)
        assert_reads_as(counts, pd.DataFrame({"2020": [3, 4]}, ["a", "b"]))
        assert counts.metadata.party.tolist() == ["Tory", "Whig"]


def test_cosmics_second_version_as_fixed_factors():
    counts, signatures = (str(CASES / f"cosmic_v2_{name}.txt") for name in ("counts", "layout"))
    factors = fixed_factors_of(parse(["fit", counts, "--fixed-factors", signatures]))
    assert factors.terms.tolist() == read_counts(counts).terms.tolist() == CHANNELS
    assert dict(zip(factors.docs, factors.matrix.toarray().tolist(), strict=True)) == {
        "Signature 1": [0.5, 0.3, 0.1, 0.1],
        "Signature 2": [0.1, 0.2, 0.3, 0.4],
    }


def test_a_folder_of_starsolos_matrices():
    folder = CASES / "starsolo_velocyto"
    with pytest.raises(ValueError, match=r"Give the path.*spliced.mtx', .*unspliced.mtx'"):
        read_counts(folder)
    assert_reads_as(
        read_counts(folder / "spliced.mtx", orientation="terms-by-docs", docs=CELLS.index), CELLS
    )


def test_matrix_market_with_three_values():
    with pytest.raises(ValueError, match="'1 1 2 7 1' is not an entry of 3 plain numbers"):
        read_counts(CASES / "mtx_three_values.mtx")
