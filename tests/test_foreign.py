"""Fits made by other libraries."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

import nmfcheck_ppl as nc

from . import toys

TABLE = pd.DataFrame(toys.counts(60, 30), columns=[f"w{i}" for i in range(30)])
DOCUMENTS = [np.repeat(TABLE.columns, row).tolist() for row in TABLE.values]
TEXTS = [" ".join(document) for document in DOCUMENTS]


def assert_is_a_fair_fit(fit):
    """It describes these counts, and the test of it is the test of our own fit."""
    best = nc.fit(TABLE, 3, seed=0)
    assert best.deviance < fit.deviances(TABLE).sum() < 0.6 * nc.fit(TABLE, 1).deviance
    result, own = (nc.bootstrap(TABLE, fit=f, family="poisson", seed=0) for f in (fit, best))
    assert float(result["bootstrap"]["z"][0]) == pytest.approx(own["bootstrap"]["z"][0], abs=1)
    assert nc.summary(result).startswith("Your fit is")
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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("steps", "data"),
    [
        ((CountVectorizer(), LatentDirichletAllocation(3, random_state=0)), TEXTS),
        ((TfidfVectorizer(), NMF(3, random_state=0)), TEXTS),
        ((TfidfTransformer(), NMF(3, random_state=0)), TABLE),
        ((NMF(3, random_state=0),), TABLE),
    ],
)
def test_a_pipeline(steps, data):
    pipeline = make_pipeline(*steps).fit(data)
    fit, from_its_data = (nc.Fit.from_estimator(pipeline, X) for X in (TABLE.iloc[:, ::-1], data))
    terms = np.sort(TABLE.columns) if data is TEXTS else TABLE.columns
    top = terms[pipeline[-1].components_.argmax(axis=1)]
    assert fit.top_terms(1).iloc[0].tolist() == top.tolist()
    np.testing.assert_allclose(fit.deviances(TABLE), from_its_data.deviances(TABLE))
    assert_is_a_fair_fit(fit)


def test_proportions_do_not_pass_for_expected_counts():
    own = nc.fit(TABLE, 3, family="multinomial", seed=0)
    fit = nc.Fit.from_factors(own.loadings, own.factors)
    assert fit.family == own.family
    assert fit.deviances(TABLE).sum().item() == pytest.approx(own.deviance)
    for family in ("poisson", "negative_binomial"):
        with pytest.raises(ValueError, match="These loadings are proportions"):
            nc.Fit.from_factors(own.loadings, own.factors, family=family)
    with pytest.raises(ValueError, match="Divide them by their sums"):
        nc.Fit.from_factors(own.loadings, 50 * own.factors)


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
    pytest.importorskip("gensim")
    from gensim.corpora import Dictionary
    from gensim.models import LdaModel

    words = Dictionary(DOCUMENTS)
    model = LdaModel([words.doc2bow(d) for d in DOCUMENTS], 3, words, passes=20, random_state=0)
    fit = nc.Fit.from_estimator(model, TABLE)
    assert fit.top_terms(1).iloc[0].tolist() == [model.show_topic(t)[0][0] for t in range(3)]
    assert_is_a_fair_fit(fit)
    with pytest.raises(ValueError, match="terms are missing from the model"):
        nc.Fit.from_estimator(model, TABLE.rename(columns=str.upper))


@pytest.mark.integration
def test_gensim_with_numbers_for_words():
    pytest.importorskip("gensim")
    from gensim.corpora import Dictionary
    from gensim.matutils import Dense2Corpus
    from gensim.models import LdaModel

    documents = [[word[1:] for word in document] for document in DOCUMENTS]
    words, options = Dictionary(documents), {"passes": 20, "random_state": 0}
    shuffled = LdaModel([words.doc2bow(d) for d in documents], 3, words, **options)
    bare = LdaModel(Dense2Corpus(TABLE.to_numpy().T), 3, **options)
    for model, X in ((shuffled, TABLE.to_numpy()), (bare, TABLE)):
        top = nc.Fit.from_estimator(model, X).factors.argmax("term").values.tolist()
        assert top == [int(model.show_topic(t)[0][0]) for t in range(3)]


def trained(kind, documents=DOCUMENTS, **options):
    import tomotopy

    model = getattr(tomotopy, kind)(seed=1, **options)
    for document in documents:
        model.add_doc(document)
    model.train(200, workers=1)
    return model


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:builtin type")  # on importing tomotopy
def test_tomotopy():
    model = trained("LDAModel", k=3)
    fit = nc.Fit.from_estimator(model, TABLE)
    assert fit.top_terms(1).iloc[0].tolist() == [model.get_topic_words(t)[0][0] for t in range(3)]
    assert_is_a_fair_fit(fit)
    with pytest.raises(ValueError, match="in the same order"):
        nc.Fit.from_estimator(model, TABLE[::-1])


@pytest.mark.integration
@pytest.mark.parametrize("options", [{"min_cf": 3}, {"min_df": 2, "rm_top": 1}])
def test_tomotopy_with_words_left_out_and_a_document_emptied(options):
    model = trained("LDAModel", [["rare"], *DOCUMENTS], k=3, **options)
    whole = pd.concat([pd.DataFrame({"rare": [1]}), TABLE], ignore_index=True).fillna(0)
    for X in (whole, whole[list(model.used_vocabs)]):
        fit = nc.Fit.from_estimator(model, X)
        np.testing.assert_allclose(fit.loadings[1], list(model.docs)[1].get_topic_dist(), 1e-5)
        assert fit.deviances(X).sum() < 0.75 * nc.fit(X, 1).deviance


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["PAModel", "HPAModel", "MGLDAModel", "HLDAModel"])
def test_tomotopy_s_models_of_several_levels_are_refused(kind):
    with pytest.raises(ValueError, match=f"A {kind} does not describe"):
        nc.Fit.from_estimator(trained(kind, DOCUMENTS[:2]), TABLE[:2])
