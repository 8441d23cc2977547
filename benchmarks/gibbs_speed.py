"""A Gibbs sweep beside tomotopy's collapsed LDA sampler: tokens per second, and mixing.

python -m benchmarks.gibbs_speed
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import tomotopy

import nmfcheck_ppl as nc
from nmfcheck_ppl.fits.fitted_topics import FittedTopics
from nmfcheck_ppl.posterior import gibbs
from nmfcheck_ppl.posterior.target import Target
from nmfcheck_ppl.runtime.threads import serial_blas

from . import cases, study

TARGETS = {10: 2.0, 50: 1.0}  # by k: our tokens per second over tomotopy's
WARMUP, SWEEPS = 100, 100
SHAPE = 0.2  # near what this corpus learns; the default 0.5 has a short cut that would flatter us


def follow(sweep: Callable[[], Any], topic_sizes: Callable[[], np.ndarray]) -> tuple[float, float]:
    """A sweep's CPU seconds, and the median over topics of the ESS of the topic's share."""
    seconds, shares = 0.0, []
    for _ in range(SWEEPS):
        began = time.process_time()
        sweep()
        seconds += time.process_time() - began
        shares.append(topic_sizes() / topic_sizes().sum())
    return seconds / SWEEPS, float(np.median([az.ess(s[None]) for s in np.transpose(shares)]))


def both_samplers(counts: nc.Counts, k: int) -> list[tuple[float, float]]:
    """Both sample the topic model on one core. Ours starts from tomotopy's warmed-up state."""
    theirs, matrix = tomotopy.LDAModel(k=k, alpha=SHAPE, eta=SHAPE, seed=0), counts.matrix
    theirs.optim_interval = 0
    for terms, repeats in zip(
        *(np.split(part, matrix.indptr[1:-1]) for part in (matrix.indices, matrix.data)),
        strict=True,
    ):
        theirs.add_doc(counts.terms[np.repeat(terms, repeats)].tolist())
    theirs.train(WARMUP, workers=1)
    topics = FittedTopics.of(counts, nc.Fit.from_estimator(theirs, counts))
    target = Target.of(topics, nc.Prior(SHAPE, SHAPE, factors_mean=1))
    chain = gibbs.gibbs_chain(target, target.start(topics.estimates), np.random.default_rng(0))
    state = [next(chain) for _ in range(10)][-1:]

    def advance() -> None:
        state[0] = next(chain)

    with serial_blas():
        ours = follow(advance, lambda: target.prior.doc_totals @ state[0].loadings)
    return [ours, follow(lambda: theirs.train(1, workers=1), theirs.get_count_by_topics)]


def compare(folder: Path | None) -> pd.DataFrame:
    counts = cases.load("sotu_passages", folder)
    millions, rows = counts.matrix.sum() / 1e6, {}
    for k, target in TARGETS.items():
        (ours, our_ess), (theirs, their_ess) = both_samplers(counts, k)
        rows[k] = {
            "million tokens/s": millions / ours,
            "tomotopy's": millions / theirs,
            "ratio": theirs / ours,
            "target": target,
            f"ESS in {SWEEPS} sweeps": our_ess,
            "tomotopy's ESS": their_ess,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("k")


if __name__ == "__main__":
    study.show("Gibbs sweeps on sotu_passages", compare(study.arguments(__doc__).data))
