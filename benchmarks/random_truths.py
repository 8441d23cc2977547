"""Random true models that span the whole model, with its edges. No case is chosen by hand."""

from typing import Any

import numpy as np

from .cases import Truth

SIDES, DEPTHS, MOST_TOPICS = (8, 1000), (4, 10_000), 6
MULTIPLES = (1, 1, 1.5, 2, 3, 5)  # of the true rank, to give the k that is tested
TOPICS = ("distinct", "collinear", "weak", "with zeros")


def draw(rng: np.random.Generator) -> tuple[Truth, dict[str, Any]]:
    """A truth, and its traits. Sizes and depths are uniform on a log scale."""
    n_docs, n_terms, depth = (_log_uniform(rng, *span) for span in (SIDES, SIDES, DEPTHS))
    rank = int(rng.integers(1, min(MOST_TOPICS, n_docs // 3, n_terms // 3) + 1))
    traits = {
        "n_docs": n_docs,
        "n_terms": n_terms,
        "depth": depth,
        "rank": rank,
        "k": int(np.ceil(rank * rng.choice(MULTIPLES))),
        "lengths": str(rng.choice(["even", "uneven"])),
        "vocabulary": str(rng.choice(["flat", "Zipf"])),
        "documents": str(rng.choice(["mixed", "pure"])),
        "topics": str(rng.choice(TOPICS)),
    }
    factors = _factors(rng, n_terms, rank, traits["topics"], traits["vocabulary"])
    shares = rng.dirichlet([0.5] * rank, n_docs)
    if traits["documents"] == "pure":
        shares = np.eye(rank)[shares.argmax(axis=1)]
    if traits["topics"] == "weak":  # the last topic keeps 1 to 10% of its share
        kept = 10 ** rng.uniform(-2, -1)
        shares[:, 0] += (1 - kept) * shares[:, -1] * (rank > 1)
        shares[:, -1] *= kept if rank > 1 else 1
    lengths = depth * rng.lognormal(0, 1.2 if traits["lengths"] == "uneven" else 0.1, (n_docs, 1))
    return Truth(shares * lengths, factors), traits


def _factors(
    rng: np.random.Generator, n_terms: int, rank: int, topics: str, vocabulary: str
) -> np.ndarray:
    factors = rng.gamma(0.5, 2, (n_terms, rank))
    if topics == "collinear":  # 70 to 97% of each topic is common to all
        own = 10 ** rng.uniform(-1.5, -0.5)
        factors = own * factors + (1 - own) * rng.gamma(2, 0.5, (n_terms, 1))
    if topics == "with zeros":  # each term is in one topic, and in each other one time in four
        home = rng.permutation(n_terms) % rank
        factors *= (rng.random(factors.shape) < 0.25) | (home[:, None] == np.arange(rank))
    if vocabulary == "Zipf":
        factors /= np.arange(1, n_terms + 1)[:, None]
    return factors / factors.sum(axis=0)


def _log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))
