"""Files saved by each released format open whole, and every reader of a result works on them."""

import json
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import nmfcheck_ppl as nc
from nmfcheck_ppl.results.inference_data import groups_of

FOLDER = Path(__file__).parent / "released" / "0.1.0"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
COUNTS = nc.read_counts(FOLDER / "counts.csv")


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("result")])
def test_a_result_opens_whole(name, tmp_path):
    idata, expected = nc.load_result(FOLDER / f"{name}.nc"), EXPECTED[name]
    found = {group: sorted(data.data_vars) for group, data in groups_of(idata).items()}
    assert found == expected["variables"]
    for value in ("z", "p_value"):
        assert idata["bootstrap"][value][0] == expected[value]
    verdict = "is rejected" if expected["p_value"] <= 0.05 else "passes"
    assert f"The model {verdict}" in nc.summary(idata)
    assert set(nc.misfit(idata, "term").index) == set(COUNTS.terms)
    assert f"z = {expected['z']:+.1f}" in nc.plot_bootstrap(idata).get_title()
    plt.close("all")
    nc.report(idata, tmp_path / "report.html")
    assert f"The model {verdict}" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("fit")])
def test_a_fit_opens_whole(name):
    fit, expected = nc.Fit.load(FOLDER / f"{name}.nc"), EXPECTED[name]
    assert fit.deviance == expected["deviance"]
    assert float(fit.log_likelihood(COUNTS).sum()) == pytest.approx(expected["log_likelihood"])


def test_a_checkpoint_that_cannot_go_on_says_why_and_is_kept(tmp_path):
    path = Path(shutil.copy(FOLDER / "finished.ckpt", tmp_path))
    with pytest.raises(ValueError, match=r"cannot be continued: release 0\.1\.0 drew"):
        nc.bootstrap(COUNTS, 2, n_outer=39, seed=0, checkpoint=path)
    assert path.read_bytes() == (FOLDER / "finished.ckpt").read_bytes()


def test_a_checkpoint_whose_replicates_still_hold_resumes(tmp_path, monkeypatch):
    """Format 1 is format 2 without the fit, and without the settings that came with it."""
    path, options = tmp_path / "run.ckpt", {"prior": nc.Prior(), "n_outer": 9, "seed": 0}
    expected = nc.bootstrap(COUNTS, 2, checkpoint=path, **options)["bootstrap"]["outer"]
    with np.load(path) as new, np.load(FOLDER / "finished.ckpt") as released:
        settings = json.loads(str(new["nmfcheck_checkpoint"]))["settings"]
        header = json.loads(str(released["nmfcheck_checkpoint"]))
        arrays = {name: new[name] for name in released}
    header["settings"] = {name: settings[name] for name in header["settings"]}
    with path.open("wb") as file:
        np.savez(file, **arrays | {"nmfcheck_checkpoint": json.dumps(header)})
    monkeypatch.setattr(
        "nmfcheck_ppl.checks.bootstrap.replicates.both_levels", None
    )  # none is drawn again
    assert nc.bootstrap(COUNTS, 2, checkpoint=path, **options)["bootstrap"]["outer"].equals(
        expected
    )
