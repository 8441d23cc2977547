"""The main job, end to end, on the bundled data."""

import re
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import nmfcheck_ppl as nc
from nmfcheck_ppl import workflow
from nmfcheck_ppl.checks.bootstrap import procedure
from nmfcheck_ppl.models import factor_model
from nmfcheck_ppl.results.inference_data import groups_of

from . import toys

QUICK = {"n_outer": 39, "chains": 2, "draws": 20, "warmup": 20, "seed": 0}


@pytest.mark.parametrize(
    "counts", [nc.datasets.state_of_the_union(200), nc.datasets.breast_cancer()]
)
def test_real_counts_are_rejected_and_their_fit_s_replicates_pass(counts):
    """A replicate is rejected at this level once in 100 seeds."""
    real = nc.bootstrap(counts, 5, n_outer=39, seed=0)
    assert real["bootstrap"]["z"][0] > 10 and "The model is rejected" in nc.summary(real)
    replicate = nc.Fit.from_dataset(real["fit"]).simulate(seed=1)
    assert "The model passes" in nc.summary(nc.bootstrap(replicate, 5, alpha=0.01, seed=0))


def test_a_result_survives_netcdf(tmp_path):
    counts = nc.datasets.state_of_the_union(60)
    idata = nc.check(counts, 3, group_by="era", block="speech", statistics="zeros", **QUICK)
    expected = {"fit", "bootstrap", "misfit", "group_test", "posterior", "predictive", "mimno_blei"}
    assert expected <= groups_of(idata).keys()
    nc.save_result(idata, tmp_path / "result.nc")
    for loaded in (nc.load_result(tmp_path / "result.nc"), az.from_netcdf(tmp_path / "result.nc")):
        assert nc.summary(loaded) == nc.summary(idata)
        assert nc.misfit(loaded, "party").equals(nc.misfit(idata, "party"))
        assert len(az.summary(loaded)) > 3
    assert nc.Fit.load(tmp_path / "result.nc").k == 3


@pytest.mark.parametrize("family", ["poisson", "multinomial", "negative_binomial", "gaussian"])
def test_one_seed_gives_one_result(family):
    X = toys.counts(12, 9)
    X[:6] = X[:, 2] = 0
    first, second = (groups_of(nc.check(X, 2, family=family, **QUICK)) for _ in range(2))
    assert ("posterior" in first) == (family != "gaussian")
    assert all(first[name].identical(second[name]) for name in first.keys() - {"fit"})


def test_counts_in_the_millions_keep_all_but_the_step_that_cannot_run(tmp_path):
    X = toys.counts(30, 20, length=2 * 10**8)
    with pytest.warns(UserWarning, match="'mimno_blei' could not run"):
        idata = nc.check(X, 3, sampler="gibbs", **QUICK)
    assert {"bootstrap", "posterior", "predictive"} <= groups_of(idata).keys()
    nc.save_result(idata, tmp_path / "result.nc")
    loaded = nc.load_result(tmp_path / "result.nc")
    nc.report(loaded, tmp_path / "report.html")
    for text in (nc.summary(loaded), (tmp_path / "report.html").read_text("utf-8")):
        assert re.search("is left out. A topic has .* the limit is", " ".join(text.split()))


@pytest.mark.parametrize(
    ("step", "lost"),
    [
        ("group_test", {"group_test"}),
        ("factor_posterior", {"posterior", "predictive", "mimno_blei"}),
        ("add_predictive_groups", {"predictive"}),
        ("mimno_blei_groups", {"mimno_blei"}),
    ],
)
def test_any_failure_after_the_bootstrap_loses_only_what_needs_it(
    step, lost, monkeypatch, tmp_path
):
    def fail(*_, **__):
        raise MemoryError("no\0room")

    monkeypatch.setattr(factor_model if step == "factor_posterior" else workflow, step, fail)
    with pytest.warns(UserWarning, match="is left out"):
        idata = nc.check(toys.counts(12, 9), 2, group_by=np.arange(12) % 2, **QUICK)
    nc.save_result(idata, tmp_path / "result.nc")
    loaded = nc.load_result(tmp_path / "result.nc")
    steps = {"bootstrap", "group_test", "posterior", "predictive", "mimno_blei"}
    assert steps - groups_of(loaded).keys() == lost
    assert "MemoryError: no room" in " ".join(nc.summary(loaded).split())
    if step == "mimno_blei_groups":
        assert "left out" not in nc.summary(nc.mimno_blei(toys.counts(12, 9), loaded, seed=0))


@pytest.mark.parametrize("step", ["effect", "item_group", "symptoms"])
def test_a_failure_in_reading_the_replicates_keeps_the_verdict(step, monkeypatch, tmp_path):
    monkeypatch.setattr(procedure, step, lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="is left out"):
        idata = nc.bootstrap(toys.counts(size=1), 3, n_outer=39, seed=0)
    assert "The model is rejected" in nc.summary(idata)
    nc.report(idata, tmp_path / "report.html")


def test_too_few_replicates_give_no_verdict():
    idata = nc.bootstrap(toys.counts(size=1), 3, n_outer=19, seed=0)
    assert "No verdict: 19 replicates" in nc.summary(idata)
    assert "rejected: the counts vary more than it allows (p <= 0.1," in nc.summary(
        idata, alpha=0.1
    )


def test_bad_options_are_refused_before_the_work():
    for options, message in [
        ({"group_by": "party"}, "no column 'party'"),
        ({"block": "speech"}, "no column 'speech'"),
        ({"sampler": "slice"}, "sampler must be"),
        ({"draws": 10**5}, "chains x draws is 400,000; the limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            nc.check(toys.counts(), 3, n_outer=10**6, **options)


@pytest.mark.integration
def test_the_readme_s_example(tmp_path):
    readme = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", readme, re.DOTALL).group(1)
    code = code.replace("seed=0)", "draws=100, seed=0)")  # test_docs.py waits until they mix
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "The model is rejected" in run.stdout and (tmp_path / "report.html").exists()


def test_one_result_holds_one_model_of_one_matrix():
    X, quick = toys.counts(), {"seed": 0, "progress": False}
    idata = nc.sample_posterior(X, 2, chains=1, draws=4, warmup=0, **quick)
    assert "posterior" in nc.bootstrap(X, 2, n_outer=2, idata=idata, **quick)
    for counts, k in ((X, 1), (X + 1, 2)):
        with pytest.raises(ValueError, match="another model or other counts"):
            nc.bootstrap(counts, k, n_outer=2, idata=idata, **quick)


@pytest.mark.parametrize("load", [nc.load_result, nc.Fit.load])
def test_loading_another_kind_of_file(load):
    with pytest.raises(ValueError, match="not a netCDF file"):
        load(__file__)
