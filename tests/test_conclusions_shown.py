"""The conclusions in the summary and the report, and out to AnnData and CSV."""

import csv

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import nmfcheck_ppl as nc
from nmfcheck_ppl.cli import main
from nmfcheck_ppl.reporting.verdict import verdict

from . import toys

DOCS = [f"cell{i}" for i in range(40)]
TERMS = ["=1+1", "+x", "-y", "@z", "007", 'a,"b"', "日本", *(f"gene{i}" for i in range(23))]
ABOUT = pd.DataFrame(
    {
        "party": ["left", "right"] * 20,
        "donor": np.arange(40) // 4,
        "gaps": [None, "seen"] * 20,
        "day": pd.date_range("2020-01-01", periods=40),
    },
    DOCS,
)
TABLE = pd.DataFrame(toys.counts(size=3), DOCS, TERMS)
X = nc.Counts(TABLE, metadata=ABOUT)


@pytest.fixture(scope="module")
def idata():
    return nc.check(X, 3, block="donor", n_outer=39, posterior=False, seed=0)


def test_check_resamples_and_the_summary_and_the_report_say_what_stands(idata, tmp_path):
    assert idata["stability"].equals(nc.resample(X, 3, block="donor", seed=0)["stability"])
    ratio, text = float(idata["stability"]["error_ratio"]), " ".join(nc.summary(idata).split())
    assert ratio > 1.3 and f"error bars are {ratio:.1f} times too narrow" in text
    assert "in independent halves of the documents, split by 'donor'" in text
    nc.report(idata, tmp_path / "report.html")
    page, first = (tmp_path / "report.html").read_text("utf-8"), nc.topics(idata).iloc[0]
    parts = "is rejected", "too narrow", f"{first.share_lower:.1%} to", 'alt="Topics"', "Where the"
    assert sorted(parts, key=page.index) == list(parts)


def test_a_fit_keeps_its_metadata(tmp_path):
    nc.fit(X, 3, seed=0).save(tmp_path / "fit.nc")
    fit = nc.Fit.load(tmp_path / "fit.nc")
    for own in (fit, fit.to_multinomial(), fit.project(X.select(DOCS[:6]))):
        ax = nc.plot_structure(own, "party")
        assert [label.get_text() for label in ax.get_xticklabels()] == ["left", "right"]
    assert fit.metadata["gaps"].isna().sum() == 20
    plt.close("all")


def test_a_new_anndata_survives_its_file(idata, tmp_path):
    nc.to_anndata(idata).write_h5ad(tmp_path / "topics.h5ad")
    adata, fit = anndata.read_h5ad(tmp_path / "topics.h5ad"), nc.Fit.from_dataset(idata["fit"])
    np.testing.assert_allclose(adata.obsm["X_topics"], fit.loadings / fit.size_factors)
    np.testing.assert_allclose(adata.varm["topics"], fit.factors)
    np.testing.assert_allclose(adata.var["misfit_z"], nc.misfit(idata)["z"][TERMS])
    assert adata.uns["topics"]["replicates"].tolist() == nc.topics(idata)["replicates"].tolist()
    assert adata.obs["party"].tolist() == ABOUT["party"].tolist()


def test_the_users_anndata_is_copied_and_matched_by_label(idata):
    wider = TABLE.iloc[::-1, ::-1].assign(extra=1).reindex(["unfitted", *DOCS[::-1]], fill_value=1)
    own = anndata.AnnData(wider)
    adata = nc.to_anndata(idata, own)
    assert own.obs.columns.empty and not own.obsm
    np.testing.assert_array_equal(
        adata.obsm["X_topics"][:0:-1], nc.to_anndata(idata).obsm["X_topics"]
    )
    assert adata.obs.loc["unfitted"].drop("misfit_flagged").isna().all()
    assert np.isnan(adata.varm["topics"][-1]).all()
    again = nc.to_anndata(nc.fit(X, 2, seed=0), adata)
    assert list(again.obs) == ["main_topic", "topic_0", "topic_1"] and "topics" not in again.uns
    with pytest.raises(ValueError, match="missing from the AnnData: 'cell39'"):
        nc.to_anndata(idata, own[2:])


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore")
def test_scanpy_plots_it(idata):
    import scanpy as sc

    adata = nc.to_anndata(idata, anndata.AnnData(TABLE.astype(float)))
    axes = sc.pl.embedding(adata, "topics", color=["main_topic", "topic_2", "misfit_z"], show=False)
    drawn = axes[1].collections[0].get_array()
    np.testing.assert_allclose(np.sort(drawn), np.sort(adata.obs["topic_2"]))
    markers = {str(topic): terms[:2] for topic, terms in nc.topics(idata)["terms"].items()}
    assert sc.pl.dotplot(adata, markers, "main_topic", show=False)
    plt.close("all")


def test_the_command_writes_tables_whose_text_stays_text(tmp_path):
    TABLE.to_csv(tmp_path / "counts.csv")
    line = f"check {tmp_path}/counts.csv -k 3 --n-outer 9 --no-posterior --out {tmp_path} --quiet"
    assert main(line.split()) == 0
    saved = nc.load_result(tmp_path / "result.nc")
    table = pd.read_csv(tmp_path / "topics.csv", index_col="topic")
    np.testing.assert_allclose(table["share_lower"], nc.topics(saved)["share_lower"])
    assert table["replicates"].dtype == bool
    with (tmp_path / "misfit_terms.csv").open(encoding="utf-8-sig", newline="") as file:
        terms = {row["term"] for row in csv.DictReader(file)}
    assert terms == {f"'{term}" for term in TERMS[:4]} | set(TERMS[4:])
    assert '\n"007",' in (tmp_path / "misfit_terms.csv").read_text("utf-8")
    assert pd.read_csv(tmp_path / "document_shares.csv", index_col="doc").shape == (40, 3)


def test_the_conclusion_rests_on_the_halves_once_there_are_any():
    counts = toys.counts()
    tested = nc.bootstrap(counts, 3, n_outer=39, seed=0)
    assert "nc.resample(X, idata=idata)" in verdict(tested).conclusion[-1]
    resampled = nc.resample(counts, idata=tested, seed=0)
    assert "You can rely on the 3 topics that replicate" in verdict(resampled).conclusion[-1]


def test_an_anndata_that_cannot_be_matched_by_label_is_refused():
    fit, own = nc.fit(X, 2, seed=0), anndata.AnnData(TABLE.astype(float))
    with pytest.raises(ValueError, match="no labels to match"):
        nc.to_anndata(nc.fit(X.matrix, 2, seed=0), own[::-1])
    with pytest.warns(UserWarning, match="not unique"):
        doubled = own[[0, *range(len(own))]].copy()
    with pytest.raises(ValueError, match="obs_names_make_unique"):
        nc.to_anndata(fit, doubled)
