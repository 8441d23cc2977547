"""How many cells hold 0, 1, 2, 3 to 4 and so on, and how many negative binomials expect there."""

import numpy as np
from scipy import special

LEVEL = 0.9  # of the prediction intervals

_MOST_BINS = 12
_RATE_STEP, _ODDS_STEP = 0.1, 0.3  # in logs: cells this alike share one law
_FEWEST_CELLS, _MOST_CELLS = 200, 5000


def count_bins(counts: np.ndarray) -> np.ndarray:
    """Each bin's lowest count. The last has no end, and holds more than a few stray cells."""
    nonzeros = np.sort(counts[counts > 0])
    top = nonzeros[-min(10, len(nonzeros))]
    powers = 2 ** np.arange(max(np.log2(top), 2), dtype=np.int64)
    return np.concatenate([[0, 1], 1 + powers[:: -(-len(powers) // _MOST_BINS)]])


def expected_cells(rates: np.ndarray, odds: np.ndarray, edges: np.ndarray) -> np.ndarray:
    steps = np.log(rates / rates.min()) / _RATE_STEP, np.log(np.maximum(100 * odds, 1)) / _ODDS_STEP
    by_rate, by_odds = (step.astype(np.intp) for step in steps)
    kinds = by_rate * (by_odds.max() + 1) + by_odds
    n, *sums = (np.bincount(kinds, values) for values in (None, rates, odds))
    rates, odds = (total[n > 0] / n[n > 0] for total in sums)
    below = n[n > 0] @ _at_most(edges[1:] - 1, rates[:, None], odds[:, None])
    return np.diff([0, *below, n.sum()])


def coverage(counts: np.ndarray, rates: np.ndarray, odds: np.ndarray) -> float:
    """The share of the cells that expect a count whose prediction interval holds it, or NaN.

    A count on the interval's edge is inside for the part of its probability that is.
    """
    cells = np.flatnonzero(rates >= 1)
    if len(cells) < _FEWEST_CELLS:
        return np.nan
    x, *law = (values[cells[:: -(-len(cells) // _MOST_CELLS)]] for values in (counts, rates, odds))
    low, high = np.where(x > 0, _at_most(np.maximum(x - 1, 0), *law), 0), _at_most(x, *law) + 1e-12
    inside = np.minimum(high, (1 + LEVEL) / 2) - np.maximum(low, (1 - LEVEL) / 2)
    return float(np.mean(np.maximum(inside, 0) / np.maximum(high - low, 1e-12)))


def _at_most(x: np.ndarray, rates: np.ndarray, odds: np.ndarray) -> np.ndarray:
    odds = np.maximum(odds, 1e-6)
    return special.betainc(rates / odds, x + 1, 1 / (1 + odds))
