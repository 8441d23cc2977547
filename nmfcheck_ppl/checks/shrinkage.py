"""Undo the sharpening of a fit, to get a better stand-in for the truth.

A fit takes in noise, so the contrasts between its topics are stronger than the true ones; a topic
too many is noise alone. Replicates of such a fit leave less for their own fits to take in, and
beside them the data look too tidy. The second level sees only a part of that bias.

In units of the Poisson noise, a contrast of strength x in an n x m matrix is fitted with a
strength y, where y^2 = (x^2 + n) (x^2 + m) / x^2: the spiked model of random matrix theory.
Solving that for x gives each contrast's shrinkage. Only the weak contrasts need it, so it is
applied in proportion to sqrt(n m) / x^2, which is 1 at the edge of detection.
"""

import numpy as np

from ..models.estimates import Estimates

_MARGIN = 0.7  # about two standard deviations of the strength of pure noise
_POWER, _WEAKEST_POWER = 0.6, 3.0  # the second is reached in large matrices
_SMALL, _LARGE = 12, 36  # sqrt(n m)
_IN_USE = 1e-3  # the share of a row or column from which a topic is off the boundary
_EMPTY = 1e-3  # a row or column that expects fewer counts


def shrink_contrasts(estimates: Estimates) -> Estimates:
    """Remix the loadings and the factors, each by its own share of the noise."""
    loadings, factors = estimates.loadings, estimates.factors
    rows = estimates.sizes
    columns = np.einsum("btk,bk->bt", factors, np.einsum("bdk->bk", loadings))
    n, m = _noise(loadings, factors, rows), _noise(factors, loadings, columns)

    # The singular values of the rates over sqrt(row total x column total / total), whose noise
    # has a variance of about 1, from k x k matrices alone.
    values, vectors = np.linalg.eigh(_gram(loadings, rows) * rows.sum(axis=1)[:, None, None])
    roots = np.sqrt(np.maximum(values, 1e-12 * values[:, -1:] + 1e-100))[:, None, :]
    squares, turn = np.linalg.eigh(
        (vectors * roots).mT @ _gram(factors, columns) @ (vectors * roots)
    )
    of_loadings, of_factors = (vectors / roots) @ turn, (vectors * roots) @ turn

    # In a large matrix, a contrast near the edge of detection is most likely none at all. In a
    # small one, real contrasts often fall there by chance.
    edge = np.sqrt(n * m)
    doubt = np.clip((edge - _SMALL) / (_LARGE - _SMALL), 0, 1)
    surplus = np.maximum((np.sqrt(np.abs(squares)) - _MARGIN * doubt) ** 2 - n - m, 2 * edge)
    true_squares = (surplus + np.sqrt(np.maximum(surplus**2 - 4 * n * m, 0))) / 2
    is_weakest = np.arange(squares.shape[1]) == 0
    powers = (_POWER + (_WEAKEST_POWER - _POWER) * doubt * is_weakest) * edge / true_squares

    def remixed(
        values: np.ndarray, into: np.ndarray, back: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        kept = np.sqrt(true_squares / (true_squares + noise)) ** powers
        kept[:, -1] = 1  # the strongest is no contrast: it is the table of the margins
        return np.maximum(values @ ((into * kept[:, None, :]) @ back.mT), 0)

    shrunk = estimates._replace(
        loadings=remixed(loadings, of_loadings, of_factors, n),
        factors=remixed(factors, of_factors, of_loadings, m),
    )
    shrunk.loadings[:] *= (rows / np.maximum(shrunk.sizes, 1e-100))[:, :, None]
    return shrunk


def _noise(values: np.ndarray, others: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """How much noise a contrast takes in on one side: n or m.

    It lives in the dimensions that the other topics leave, and an entry held at zero takes in
    only about half as much as a free one.
    """
    k, filled = values.shape[2], totals > _EMPTY
    counts = values * np.einsum("bik->bk", others)[:, None, :]
    in_use = (counts > _IN_USE * np.where(filled, totals, np.inf)[:, :, None]).sum(axis=(1, 2))
    n_filled = np.maximum(filled.sum(axis=1), 1)
    free_share = np.maximum(in_use / n_filled - 1, 0) / max(k - 1, 1)
    return (np.maximum(n_filled - k + 1, 1) * (1 + free_share) / 2)[:, None]


def _gram(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return (values / np.maximum(totals, _EMPTY)[:, :, None]).mT @ values
