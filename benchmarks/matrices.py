"""Sixteen real count matrices, of which the search was tuned to eight."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import CountVectorizer

import nmfcheck_ppl as nc

from . import cases

TUNED = (
    "lee_news",
    "digits",
    "reuters",
    "pcawg_sbs96",
    "sotu_speeches",
    "sotu_passages",
    "newsgroups",
    "pbmc_facs",
)
KEPT_BACK = (
    "breast21_sbs96",
    "inaugural_passages",
    "health_tweets",
    "wikipedia",
    "mnist",
    "news_articles",
    "bundestag",
    "rnamix_celseq2",
)
_LINES = {"lee_news": "lee_background.cor", "wikipedia": "head500.noblanks.cor"}
_TABLES = {  # the file, and the step between the rows that are taken
    "health_tweets": ("healthtweets.zip", 10),
    "news_articles": ("NewsArticles.zip", 4),
    "bundestag": ("parlspeech-v2-sample-bundestag.zip", 1),
}


def load(name: str, folder: Path) -> nc.Counts:
    if name == "digits":  # the inked pixels in each block of a handwritten digit
        return nc.Counts(load_digits().data.astype(np.int64)).select(min_docs=1)
    if name == "mnist":  # each pixel's grey level; the last column is the digit
        pixels = pd.read_csv(folder / "mnist_5k.csv.gz", header=None).to_numpy(np.int64)
        return nc.Counts(pixels[::5, :-1]).select(min_docs=1)
    if name in _LINES:
        return _counted((folder / _LINES[name]).read_text(encoding="latin-1").splitlines())
    if name in _TABLES:
        file, step = _TABLES[name]
        return _counted(pd.read_csv(folder / file)["text"].dropna()[::step].tolist())
    return cases.load(name, folder)


def _counted(texts: list[str]) -> nc.Counts:
    matrix = CountVectorizer(stop_words="english", min_df=2).fit_transform(texts)
    return nc.Counts(matrix[matrix.getnnz(axis=1) > 0])
