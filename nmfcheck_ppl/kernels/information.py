"""Entropies of each term's tokens over documents or groups, in bits."""

import numpy as np

from .compile import kernel


@kernel
def term_entropies(
    starts: np.ndarray, places: np.ndarray, weights: np.ndarray, n_log_n: np.ndarray, n_places: int
) -> np.ndarray:
    """Term w has `weights` tokens at `places`, from starts[w] on. A place may repeat."""
    entropies, tally = np.zeros(len(starts) - 1), np.zeros(n_places, np.int64)
    for term in range(len(entropies)):
        total, spread = 0, 0.0
        for at in range(np.uintp(starts[term]), np.uintp(starts[term + 1])):
            tally[np.uintp(places[at])] += weights[at]
            total += weights[at]
        for at in range(np.uintp(starts[term]), np.uintp(starts[term + 1])):
            n, tally[np.uintp(places[at])] = tally[np.uintp(places[at])], 0
            spread += n_log_n[np.uintp(n)] if n < len(n_log_n) else n * np.log2(n)
        if total:
            entropies[term] = np.log2(total) - spread / total
    return entropies
