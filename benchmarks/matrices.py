"""Twelve real count matrices, of which the search was tuned to six."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import CountVectorizer

import nmfcheck_ppl as nc

from . import cases

TUNED = ("lee_news", "reuters", "pcawg_sbs96", "sotu_passages", "pbmc_facs", "newsgroups")
KEPT_BACK = (
    "breast21_sbs96",
    "inaugural_passages",
    "digits",
    "wikipedia",
    "sotu_speeches",
    "rnamix_celseq2",
)
_GENSIM_TEXTS = {"lee_news": "lee_background.cor", "wikipedia": "head500.noblanks.cor"}


def load(name: str, folder: Path) -> nc.Counts:
    if name == "digits":  # the inked pixels in each block of a handwritten digit
        return nc.Counts(load_digits().data.astype(np.int64)).select(min_docs=1)
    if name in _GENSIM_TEXTS:
        lines = (folder / _GENSIM_TEXTS[name]).read_text(encoding="latin-1").splitlines()
        return nc.Counts(CountVectorizer(stop_words="english", min_df=2).fit_transform(lines))
    return cases.load(name, folder)
