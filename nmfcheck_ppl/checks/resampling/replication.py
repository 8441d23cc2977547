"""Is a topic found again in two halves that share no document and no starting point?

Topics are compared by their contrasts: a cosine between probabilities would be high for any two,
since common terms dominate it. Halves of shuffled tokens show how far chance alone agrees.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...fits.distinctive import cosines


class Replication(NamedTuple):
    agreement: np.ndarray  # by topic; NaN for one that was not free to differ
    chance: float  # the agreement that a topic must pass
    splits: np.ndarray  # the position of the topic that the halves cannot tell this one from, or -1


def replication(
    contrasts: np.ndarray, searched: np.ndarray, shuffled: np.ndarray, n_fixed: int
) -> Replication:
    """`contrasts` are (term, topic), and the halves' are (split, side, term, topic)."""
    k = contrasts.shape[1]
    splits = np.full(k, -1)
    if k in (1, n_fixed):
        return Replication(np.full(k, np.nan), np.nan, splits)
    # The best pair of any two halves' topics, so that chance covers all the topics at once.
    noise = shuffled.reshape(-1, *contrasts.shape)[:, :, n_fixed:]
    chance = float(max(cosines(*two).max() for two in combinations(noise, 2)))

    # Not one to one: a half may keep whole a topic that the fit has split.
    likeness = np.array([[cosines(contrasts, half) for half in two] for two in searched])
    nearest = likeness.argmax(axis=3)
    found = np.take_along_axis(searched, nearest[:, :, None], axis=3)
    agreement = _agreement(contrasts, found)
    agreement[:n_fixed] = np.nan

    distinct = list(range(n_fixed))
    for topic in np.argsort(-likeness.max(axis=3).mean(axis=(0, 1)), kind="stable"):
        if not agreement[topic] > chance:
            continue
        if distinct:
            closest = distinct[cosines(contrasts[:, [topic]], contrasts[:, distinct]).argmax()]
            gaps = (array[..., [topic]] - array[..., [closest]] for array in (contrasts, found))
            if _agreement(*gaps)[0] <= chance:
                splits[topic] = closest
                continue
        distinct.append(topic)
    return Replication(agreement, chance, splits)


def _agreement(whole: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The cosine between the halves, or with the whole if that is less, averaged over the splits.

    Without the whole, a topic of noise would borrow the agreement of the real one nearest to it.
    """
    least = [
        np.min([cosines(*two).diagonal() for two in combinations([whole, *halves], 2)], axis=0)
        for halves in found
    ]
    return np.mean(least, axis=0)
