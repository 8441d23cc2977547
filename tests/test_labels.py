"""Labels and metadata, as users' frames have them, follow the counts into results."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import nmfcheck_ppl as nc

from . import toys

QUICK = {"n_outer": 39, "seed": 0, "progress": False}


@pytest.mark.parametrize(
    "index", [pd.MultiIndex.from_product([["a", "b"], [0, 1]]), pd.Index(list("aabb"))]
)
def test_a_frame_takes_labels_on_its_own_index(index):
    frame, groups = pd.DataFrame(np.eye(4), index), pd.Series(list("wxyz"), index, name="g")
    with nullcontext() if index.is_unique else pytest.warns(UserWarning, match="Repeated document"):
        counts = nc.Counts(frame, metadata=groups.to_frame())
    assert counts.grouping("g").tolist() == counts.grouping(groups).tolist() == list("wxyz")


def test_numeric_terms_match_after_a_trip_through_text():
    frame = pd.DataFrame(toys.counts()).rename(columns=lambda number: number + 100)
    fit = nc.fit(frame, 2, seed=0, progress=False)
    as_text = frame.rename(columns=str).iloc[:, ::-1]
    np.testing.assert_allclose(fit.log_likelihood(as_text), fit.log_likelihood(frame))


def test_missing_metadata_is_no_group(tmp_path):
    X = toys.counts()
    labels = np.resize(np.array(["x", "y"], object), len(X))
    counts = nc.Counts(X, metadata={0: labels, "partial": [None, *labels[1:]]})
    nc.save_result(nc.bootstrap(counts, 2, **QUICK), tmp_path / "result.nc")
    idata = nc.load_result(tmp_path / "result.nc")
    assert set(nc.misfit(idata, by=0).index) == {"x", "y"}
    with pytest.raises(ValueError, match="have no group: 0"):
        nc.misfit(idata, by="partial")
