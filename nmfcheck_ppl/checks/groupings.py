"""A grouping of the documents, and how its labels may be shuffled."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.counts import Counts
from ..runtime.spelling import option


class Grouping(NamedTuple):
    """A unit is a block's documents in one group. Units swap labels within a stratum."""

    name: str
    block: str | None
    groups: pd.Index
    units: np.ndarray  # of each document
    labels: np.ndarray  # of each unit: its place in `groups`
    strata: np.ndarray  # of each unit, in ascending order
    columns: dict[str, pd.Series]  # the `groups`, and any `blocks`, of all the documents

    @classmethod
    def of(cls, counts: Counts, by: Any, block: Any, docs: Any = slice(None)) -> Grouping:
        """The grouping of the chosen documents. With no blocks, each document is its own."""
        given = {"groups": by} if block is None else {"groups": by, "blocks": block}
        columns = {name: counts.grouping(labels) for name, labels in given.items()}
        column = columns["groups"][docs]
        codes, groups = pd.factorize(column, sort=True)
        if len(groups) < 2:
            raise ValueError(f"The grouping {column.name!r} has only one group.")
        blocks = None if block is None else columns["blocks"][docs]
        block_codes = np.arange(len(codes)) if blocks is None else pd.factorize(blocks)[0]
        (of_block, of_group), units = np.unique([block_codes, codes], axis=1, return_inverse=True)
        # Where most blocks span groups, as paired samples do, labels stay within their block.
        is_paired = np.mean(np.bincount(of_block) > 1) >= 0.5
        block_name = None if blocks is None else blocks.name
        labels, strata = of_group.astype(np.int32), of_block * is_paired
        return cls(column.name, block_name, groups, units, labels, strata, columns)

    def shuffled(self, rng: np.random.Generator) -> np.ndarray:
        return self.labels[np.lexsort([rng.random(len(self.strata)), self.strata])]

    def is_restored_by(self, labels: np.ndarray) -> bool:
        """Whether shuffled labels make the real groups again, perhaps under other names."""
        return np.array_equal(pd.factorize(labels)[0], pd.factorize(self.labels)[0])


def read_groupings(
    counts: Counts, group_by: Any, block: Any, docs: Any = slice(None)
) -> dict[str, Grouping]:
    """None, one grouping, a list of metadata columns or a dict of groupings, by name."""
    if group_by is None:
        if block is not None:
            raise ValueError(
                f"{option('block')} says which labels to shuffle together, so it needs "
                f"{option('group_by')}."
            )
        return {}
    if isinstance(group_by, Mapping):
        columns = {str(name): counts.grouping(by).rename(name) for name, by in group_by.items()}
    else:
        names = group_by if isinstance(group_by, list | tuple) else [None]
        are_names = all(isinstance(name, str) and name in counts.metadata for name in names)
        columns = {c.name: c for c in map(counts.grouping, names if are_names else [group_by])}
    return {name: Grouping.of(counts, column, block, docs) for name, column in columns.items()}
