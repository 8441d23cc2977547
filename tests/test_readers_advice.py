"""A file with two readings is refused, and the error's first advice gives the right matrix."""

import re
import shlex
from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from nmfcheck_ppl import read_counts
from nmfcheck_ppl.cli import main
from nmfcheck_ppl.cli.commands import counts_of
from nmfcheck_ppl.cli.flags import parse

from .test_readers_tables import assert_reads_as

CASES = Path(__file__).parent / "cases"
WORDS = pd.DataFrame([[1, 2], [4, 0], [1, 3]], ["d1", "d2", "d3"], ["war", "tax"])
GENES = pd.DataFrame([[5, 0, 9], [7, 3, 1]], ["s1", "s2"], ["g1", "g2", "g3"])
NUMBERED = pd.DataFrame([[5, 3], [1, 8]], ["1", "2"], ["1", "2"])
LONG = WORDS.stack().rename_axis(["speech", "lemma"]).reset_index(name="times")
ENTREZ = pd.DataFrame([[1, 0, 2, 0], [1, 3, 0, 0]], columns=["7157", "1956", "672", "0"])
BARCODED = GENES.set_axis(["AAACCTGAGAAGGCCT-1", "AAACCTGAGACAGACC-1"])
ENSEMBL = GENES.rename(columns=lambda gene: f"ENSG0000000000{gene[1]}.4")
YEARS = [1790, 1900, 2026]
STAR = "N_unmapped\t9\t9\t9\nN_noFeature\t4\t8\t5\ng1\t5\t1\t4\ng2\t3\t0\t3\n"

TWO_READINGS = {
    "long, with an index": (LONG.to_csv(), WORDS),
    "long, with an index read back": (LONG.to_csv(index_label="Unnamed: 0"), WORDS),
    "long numbers, with an index": (",i,j,x\n7,1,1,5\n3,1,2,3\n0,2,1,1\n1,2,2,8\n", NUMBERED),
    "long numbers, a pair twice": ("i,j,x\n1,1,2\n1,2,3\n2,1,1\n2,2,8\n1,1,3\n", NUMBERED),
    "numeric header": (ENTREZ.to_csv(index=False), ENTREZ),
    "short numeric header": (ENTREZ.iloc[:, :3].to_csv(index=False), ENTREZ.iloc[:, :3]),
    "year": (WORDS.assign(year=YEARS).to_csv(), WORDS),
    "year first": (WORDS.assign(year=YEARS)[["year", "war", "tax"]].to_csv(), WORDS),
    "year among large counts": ((WORDS * 999).assign(Year=YEARS).to_csv(), WORDS * 999),
    "years by other names": (WORDS.assign(Jahr=YEARS, born=1732).to_csv(), WORDS),
    "age and date": (WORDS.assign(age=[57, 61, 43], date=20200131).to_csv(), WORDS),
    **{
        corner: (GENES.T.to_csv(index_label=corner), GENES)
        for corner in ("gene", "Symbol", "gene_id", "hgnc_symbol", "OTU", "word")
    },
    "barcodes": (BARCODED.T.to_csv(), BARCODED),
    "Ensembl ids": (ENSEMBL.T.to_csv(), ENSEMBL),
    "gene lengths": (GENES.T.assign(Length=[301, 601, 201]).to_csv(index_label="gene"), GENES),
    "STAR": (STAR, pd.DataFrame([[5, 3]], columns=["g1", "g2"])),
}


def its_warning(case):
    return pytest.warns(match="Left out 'N_unmapped'") if case == "STAR" else nullcontext()


@pytest.mark.parametrize("case", TWO_READINGS)
def test_advice_in_python(tmp_path, case):
    text, expected = TWO_READINGS[case]
    path, options = tmp_path / "counts.txt", {}
    path.write_text(text)
    with its_warning(case):
        for _ in range(3):
            try:
                counts = read_counts(path, **options)
            except ValueError as error:
                options.update([re.search(r'(\w+)="([^"]*)"', str(error)).groups()])
    assert options
    assert_reads_as(counts, expected)


@pytest.mark.parametrize("case", TWO_READINGS)
def test_advice_on_the_command_line(tmp_path, capsys, case):
    text, expected = TWO_READINGS[case]
    (tmp_path / "counts.txt").write_text(text)
    command = ["fit", str(tmp_path / "counts.txt"), "-k", "1"]
    with its_warning(case):
        for _ in range(3):
            try:
                counts = counts_of(parse(command))
            except ValueError:
                assert main(command) == 1
                command += shlex.split(re.search(r"--\S+ \S+(?<![.,])", capsys.readouterr().err)[0])
    assert len(command) > 4
    assert_reads_as(counts, expected)


def test_the_other_reading_can_be_chosen(tmp_path, capsys):
    path, frame = tmp_path / "counts.csv", WORDS.assign(year=YEARS)
    frame.to_csv(path)
    assert main(["fit", str(path), "-k", "1"]) == 1
    assert "pass --metadata-columns ''" in capsys.readouterr().err
    assert_reads_as(counts_of(parse(["fit", str(path), "--metadata-columns", ""])), frame)
    WORDS.to_csv(path, index_label="gene")
    assert_reads_as(read_counts(path, orientation="docs-by-terms"), WORDS)
    WORDS.to_csv(path, header=["war", "year"])
    assert read_counts(path).terms.tolist() == ["war", "year"]


def test_advice_keeps_the_columns_already_named(tmp_path):
    WORDS.assign(party=list("xyx"), year=YEARS).to_csv(tmp_path / "counts.csv")
    with pytest.raises(ValueError, match='metadata_columns="party,year"'):
        read_counts(tmp_path / "counts.csv", metadata_columns="party")


def test_a_row_of_years(tmp_path):
    WORDS.assign(year=YEARS).T.to_csv(tmp_path / "counts.csv")
    with pytest.raises(ValueError, match=r"'year'.*remove those lines"):
        read_counts(tmp_path / "counts.csv", orientation="terms-by-docs")


def test_a_long_table_with_further_columns(tmp_path):
    LONG.assign(page=range(6)).to_csv(tmp_path / "counts.csv")
    with pytest.raises(ValueError, match="name them in that order in columns="):
        read_counts(tmp_path / "counts.csv")
    assert_reads_as(read_counts(tmp_path / "counts.csv", columns="speech,lemma,times"), WORDS)


def test_a_column_without_a_name(tmp_path, capsys):
    path, about = tmp_path / "counts.csv", tmp_path / "about.csv"
    path.write_text("speech,war,tax,\nd1,1,2,3\nd2,4,5,9\n")
    about.write_text("speech,party,\nd1,A,x\nd2,B,y\n")
    command = ["fit", str(path), "-k", "1", "--metadata", str(about)]
    for file in (path, about):
        with pytest.raises(ValueError, match=f"{file.name}: A column has no name.*Name it"):
            read_counts(path, metadata=about)
        assert main(command) == 1
        assert "A column has no name" in capsys.readouterr().err
        file.write_text(file.read_text().replace(",\n", ",law\n"))
    expected = pd.DataFrame([[1, 2, 3], [4, 5, 9]], ["d1", "d2"], ["war", "tax", "law"])
    for counts in (read_counts(path, metadata=about), counts_of(parse(command))):
        assert_reads_as(counts, expected)
        assert counts.metadata.party.tolist() == ["A", "B"]


@pytest.mark.parametrize(
    ("subfolder", "features"),
    [("{}_feature_bc_matrix", "features.tsv"), ("{}_gene_bc_matrices/hg19", "genes.tsv")],
)
def test_cell_rangers_outs(tmp_path, capsys, subfolder, features):
    files = {"spliced.mtx": "matrix.mtx", "features.tsv": features, "barcodes.tsv": "barcodes.tsv"}
    for kind in ("filtered", "raw"):
        folder = tmp_path / subfolder.format(kind)
        folder.mkdir(parents=True)
        for source, name in files.items():
            (folder / name).write_bytes((CASES / "starsolo_velocyto" / source).read_bytes())
    h5py.File(tmp_path / "molecule_info.h5", "w").close()
    with pytest.raises(ValueError, match="Give the path") as error:
        read_counts(tmp_path)
    advised = re.search("'(.*?)'", str(error.value))[1]
    assert main(["fit", str(tmp_path), "-k", "1"]) == 1
    assert "filtered" in advised and advised in capsys.readouterr().err
    for counts in (read_counts(advised), counts_of(parse(["fit", advised]))):
        assert counts.docs.tolist() == ["cellA", "cellB", "cellC"]
        np.testing.assert_array_equal(counts.matrix.sum(axis=1), [3, 4, 4])
