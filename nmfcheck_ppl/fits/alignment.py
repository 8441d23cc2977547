"""Match a fit's documents or terms to those of the counts."""

import warnings

import numpy as np
import pandas as pd

from ..data.labels import show_some
from ..results.netcdf import storable


def is_unlabelled(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def locate(wanted: pd.Index, known: pd.Index, what: str, owner: str) -> np.ndarray:
    """Where each wanted label is among the known ones, or -1. Unlabelled sides go by position."""
    wanted = pd.Index(storable(wanted))
    if _go_by_position(wanted, known):
        if len(wanted) != len(known):
            raise ValueError(
                f"The counts have {len(wanted):,} {what}s and {owner} {len(known):,}, "
                "and there are no labels on both sides to match them by."
            )
        return np.arange(len(known))
    if known.has_duplicates:
        raise ValueError(f"Repeated {what}s in {owner}: {show_some(known[known.duplicated()])}.")
    if (wanted.dtype.kind in "iu") != (known.dtype.kind in "iu"):  # a text file makes ids text
        wanted, known = (
            side.map(str) if side.dtype.kind in "iu" else side for side in (wanted, known)
        )
    return known.get_indexer(wanted)


def match_labels(wanted: pd.Index, known: pd.Index, what: str, owner: str) -> np.ndarray:
    """Like `locate`, but both sides must have the same labels."""
    found = locate(wanted, known, what, owner)
    if (found < 0).any():
        raise ValueError(f"These {what}s are missing from {owner}: {show_some(wanted[found < 0])}.")
    if len(wanted) < len(known):
        extra = show_some(known.delete(found))
        raise ValueError(f"These {what}s of {owner} are missing from the counts: {extra}.")
    return found


def warn_if_by_position(terms: pd.Index, known: pd.Index, owner: str) -> None:
    """Topics from other data may list their terms in another order, which would go unnoticed."""
    if _go_by_position(terms, known) and is_unlabelled(terms) != is_unlabelled(known):
        labelled, bare = (owner, "the counts") if is_unlabelled(terms) else ("the counts", owner)
        warnings.warn(
            f"The terms have labels in {labelled} but not in {bare}, so they are matched by "
            "position. Check that their order is the same, or label both.",
            stacklevel=4,
        )


def _go_by_position(wanted: pd.Index, known: pd.Index) -> bool:
    blank = is_unlabelled(wanted), is_unlabelled(known)
    # A selection of unlabelled counts is labelled by its old positions.
    are_positions = not all(blank) and wanted.dtype.kind in "iu" and wanted.isin(known).all()
    return any(blank) and not are_positions
