"""Memory and time on 100,000 x 20,000 counts with 50 million nonzeros, at k = 20."""

import resource

import numpy as np
from scipy import sparse

import nmfcheck_ppl as nc

from . import cases

N_DOCS, N_TERMS, K = 100_000, 20_000, 20


def simulated(length: float) -> sparse.csr_array:
    rng = cases.generator("scale")
    factors = rng.gamma(0.5, 1, (N_TERMS, K)) / np.arange(1, N_TERMS + 1)[:, None] ** 0.9
    loadings = length * rng.dirichlet([0.4] * K, N_DOCS)
    return nc.Fit.from_factors(loadings, factors / factors.sum(axis=0)).simulate(seed=0).matrix


def peak() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def main() -> None:
    seconds = []
    for length in (56, 755):
        X = simulated(length)
        fit = nc.fit(X, K, n_starts=1, tol=0.9, seed=0)
        seconds.append(fit.history["seconds"].diff().median())
        print(f"{X.nnz:,} nonzeros: {seconds[-1]:.3f} s an iteration, {peak()}", flush=True)
    print(f"Ratio of the times: {seconds[1] / seconds[0]:.1f}")
    nc.bootstrap(X, K, n_outer=2, seed=0)
    print(f"After a default fit and a bootstrap of 4 refits: {peak()}")


if __name__ == "__main__":
    main()
