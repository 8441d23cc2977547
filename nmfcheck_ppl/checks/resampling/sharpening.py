"""A fit makes its topics a little too distinct, to cover the noise of each document.

More documents do not cure that, so halves of the documents cannot show it. Halves of each
document's tokens can: they double that noise, and the topics move further the same way.
"""

import numpy as np

from ...fits.distinctive import Profiles
from .shares import unmixing

# The bias in units of that move, if it falls as 1 / length or as 1 / sqrt(length).
LEAST_BIAS, MOST_BIAS = 1, 1 / (np.sqrt(2) - 1)


def sharpening(whole: Profiles, thinned: np.ndarray) -> np.ndarray:
    """The move as a mixture of the whole's topics: thinned = whole + whole @ sharpening."""
    return unmixing(whole.probabilities, whole.overall).T @ (thinned - whole.probabilities)
