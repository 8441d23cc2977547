"""Do default chains mix, and how fast beside NumPyro's NUTS? Can `az.compare` tell families apart?

python -m benchmarks.mixing --data FOLDER
"""

import json
import time
import warnings
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd

import nmfcheck_ppl as nc

from . import cases, random_truths, study

REAL = {  # data set, cancer type, k
    "demo": ("sotu_passages", None, 5),
    "breast21": ("breast21_sbs96", None, 4),
    "breast198": ("pcawg_sbs96", "Breast-AdenoCA", 6),
    "ovary": ("pcawg_sbs96", "Ovary-AdenoCA", 5),
    "medulloblastoma": ("pcawg_sbs96", "CNS-Medullo", 4),
    "prostate": ("pcawg_sbs96", "Prost-AdenoCA", 5),
    "lymphoma": ("pcawg_sbs96", "Lymph-BNHL", 7),
    "rnamix": ("rnamix_celseq2", None, 3),
    "reuters": ("reuters", None, 10),
}
_TOY = np.arange(20).reshape(4, 5) * 50  # sampled first, to load the code
SIZES = {
    **{f"default/{name}": 1 for name in REAL},
    **{f"numpyro/{name}": 1 for name in ("breast21", "breast198")},
    "random/true k": 30,
    "compare/demo": 1,
    "compare/reuters": 1,
    "compare/short": 4,
}


def real_counts(name: str, folder: Path | None) -> tuple[nc.Counts, int]:
    source, cancer, k = REAL[name]
    if name == "demo":
        return nc.datasets.state_of_the_union(600), k
    counts = cases.load(source, folder)
    return counts.select(counts.metadata["cancer_type"] == cancer) if cancer else counts, k


def by_default(counts: Any, k: int, seed: int) -> dict[str, Any]:
    fit = nc.fit(counts, k, seed=seed, progress=False)
    nc.sample_posterior(_TOY, 2, draws=4, warmup=10, **study.QUIET)
    began = time.process_time()
    posterior = nc.sample_posterior(counts, fit=fit, seed=seed, progress=False)["posterior"]
    attrs = posterior.attrs
    return {
        "sampler": attrs["sampler"],
        "R-hat": attrs["max_r_hat"],
        "ESS": attrs["min_ess"],
        "core-seconds": time.process_time() - began,
        "topics named": len(json.loads(attrs["disagreeing_topics"])),
    }


def by_numpyro(counts: nc.Counts, k: int, seed: int) -> dict[str, Any]:
    """Its default NUTS from our fit, with the compiling left out. It is scored on shares alone."""
    import jax
    from numpyro.infer import MCMC, NUTS, init_to_value

    fit, prior = nc.fit(counts, k, seed=seed, progress=False), nc.Prior().scaled_to(counts, k)
    masses = fit.factors.values.sum(axis=0)
    sites = {"loadings": fit.loadings.values * masses, "factors": fit.factors.values / masses}
    start = {name: v + 1e-3 * v.mean(axis=1, keepdims=True) for name, v in sites.items()}
    shares, seconds = [], []
    with jax.enable_x64(True):
        kernel = NUTS(nc.models.poisson_nmf, init_strategy=init_to_value(values=start))
        mcmc = MCMC(kernel, num_warmup=150, num_samples=250, progress_bar=False)
        for key in jax.random.split(jax.random.key(seed), 2):
            began = time.process_time()
            mcmc.run(key, prior, counts.matrix.toarray())
            sizes = np.prod([np.sum(v, axis=1) for v in mcmc.get_samples().values()], axis=0)
            shares.append(sizes / sizes.sum(axis=1, keepdims=True))
            seconds.append(time.process_time() - began)
    by_topic = np.transpose(shares, (2, 0, 1))
    return {
        "sampler": "NumPyro's NUTS",
        "R-hat": max(map(az.rhat, by_topic)),
        "ESS": min(map(az.ess, by_topic)),
        "core-seconds": 2 * seconds[1],
    }


def compared(counts: Any, k: int, seed: int) -> dict[str, Any]:
    scores = []
    for family in ("poisson", "bursty"):
        result = nc.sample_posterior(counts, k, family=family, draws=500, seed=seed, progress=False)
        with warnings.catch_warnings(action="ignore"):  # of the high k that are counted here
            scores.append(az.loo(result, pointwise=True))
    gains = (scores[1].elpd_i - scores[0].elpd_i).values
    return {
        "nonzero cells": int((result["observed_data"]["counts"] > 0).sum()),
        "bursty's lead in standard errors": gains.mean() / gains.std() * np.sqrt(len(gains)),
        "percent of k above 0.7": 100 * max(float((s.pareto_k > 0.7).mean()) for s in scores),
    }


def trial(cell: str, index: int, folder: Path | None) -> dict[str, Any]:
    part, name = cell.split("/")
    rng, traits = cases.generator("mixing" if name in REAL else "simulated mixing", cell, index), {}
    if name in REAL:
        counts, k = real_counts(name, folder)
    elif part == "random":
        while not traits or traits["k"] > traits["rank"]:
            truth, traits = random_truths.draw(rng)
        counts, k = cases.true_counts(truth, rng), traits["k"]
    else:
        truth = cases.truth(name, rng, folder)
        counts, k = cases.true_counts(truth, rng), truth.k
    run = {"numpyro": by_numpyro, "compare": compared}.get(part, by_default)
    return run(counts, k, int(rng.integers(2**32))) | traits


def main() -> None:
    runs = study.run("mixing", trial, SIZES, study.arguments(__doc__)).set_index("cell")

    def part(pattern: str) -> pd.DataFrame:
        return runs.filter(regex=pattern, axis=0).drop(columns=["index", "seconds"])

    if len(real := part("^(default|numpyro)").dropna(axis=1, how="all")):
        study.show("Real counts", real.assign(**{"a second": real["ESS"] / real["core-seconds"]}))
    if len(random := part("^random")):
        random["mixed"] = ~(random["R-hat"] > 1.05) & (random["ESS"] >= 200)
        summaries = {"mixed": ["size", "sum"], "core-seconds": ["median", "max"]}
        study.show("Random true models", random.groupby("cell").agg(summaries))
    if len(scores := part("^compare").dropna(axis=1, how="all")):
        study.show("Bursty noise against Poisson, by LOO", scores)


if __name__ == "__main__":
    main()
