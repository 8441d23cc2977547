"""Fits made by other libraries."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import NMF, LatentDirichletAllocation

import nmfcheck_ppl as nc

from . import toys

TABLE = pd.DataFrame(toys.counts(60, 30), columns=[f"w{i}" for i in range(30)])
DOCUMENTS = [np.repeat(TABLE.columns, row).tolist() for row in TABLE.values]


def assert_is_a_fair_fit(fit):
    """It describes these counts, and the test of it is the test of our own fit."""
    best = nc.fit(TABLE, 3, seed=0)
    assert best.deviance < fit.deviances(TABLE).sum() < 0.6 * nc.fit(TABLE, 1).deviance
    result, own = (
        nc.bootstrap(TABLE, fit=f, family="poisson", n_outer=39, seed=0) for f in (fit, best)
    )
    assert float(result["bootstrap"]["z"][0]) == pytest.approx(own["bootstrap"]["z"][0], abs=1)
    assert "The supplied fit was" in nc.summary(result)
    assert nc.Fit.from_dataset(result["fit"]).record["polished_by"] > 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        NMF(3, random_state=0),
        NMF(3, solver="mu", beta_loss=1, max_iter=10, random_state=0),
        LatentDirichletAllocation(3, random_state=0),
    ],
)
def test_scikit_learn(estimator):
    fit = nc.Fit.from_estimator(estimator.fit(TABLE), TABLE.iloc[:, ::-1])
    top = TABLE.columns[estimator.components_.argmax(axis=1)]
    assert fit.top_terms(1).iloc[0].tolist() == top.tolist()
    assert_is_a_fair_fit(fit)


def test_a_fit_in_a_poor_optimum_is_replaced():
    one = nc.fit(TABLE, 1)
    stuck = nc.Fit.from_factors(np.outer(one.loadings, [1, 0, 0]), np.outer(one.factors, [1, 0, 0]))
    result = nc.bootstrap(TABLE, fit=stuck, n_outer=2, seed=0)
    assert result["fit"].attrs["deviance"] == pytest.approx(
        nc.fit(TABLE, 3, seed=0).deviance, abs=15
    )


def test_what_cannot_be_read_is_named():
    with pytest.raises(ValueError, match="not a fitted"):
        nc.Fit.from_estimator(NMF(3), TABLE)
    with pytest.raises(ValueError, match="Cannot read a dict"):
        nc.Fit.from_estimator({}, TABLE)
    with pytest.raises(ValueError, match="topics in columns"):
        nc.Fit.from_factors(np.ones((5, 2)), np.ones((2, 7)))
    with pytest.raises(ValueError, match="sum to"):
        nc.Fit.from_factors(np.ones((5, 2)), np.ones((7, 2)), family="multinomial")


@pytest.mark.integration
def test_gensim():
    from gensim.corpora import Dictionary
    from gensim.models import LdaModel

    words = Dictionary(DOCUMENTS)
    model = LdaModel([words.doc2bow(d) for d in DOCUMENTS], 3, words, passes=20, random_state=0)
    fit = nc.Fit.from_estimator(model, TABLE)
    assert fit.top_terms(1).iloc[0].tolist() == [model.show_topic(t)[0][0] for t in range(3)]
    assert_is_a_fair_fit(fit)


@pytest.mark.integration
def test_tomotopy():
    import tomotopy

    model = tomotopy.LDAModel(k=3, seed=1)
    for document in DOCUMENTS:
        model.add_doc(document)
    model.train(200, workers=1)
    fit = nc.Fit.from_estimator(model, TABLE)
    assert fit.top_terms(1).iloc[0].tolist() == [model.get_topic_words(t)[0][0] for t in range(3)]
    assert_is_a_fair_fit(fit)
