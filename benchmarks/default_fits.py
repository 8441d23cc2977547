"""Default fits of sixteen real matrices beside fastTopics', whose slow runs are kept in a file.

With `--rscript`, the runs that the file lacks are made and added. Empty it on another machine.
"""

import argparse
import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import nmfcheck_ppl as nc

from . import matrices, peers, study
from .speed import scored, timed

KS, SEEDS = (5, 10, 20, 50), (0, 1, 2)


def ours(counts: nc.Counts, k: int) -> tuple[float, float]:
    """The mean seconds and deviance."""
    runs = [timed(nc.fit, counts, k, seed=seed, progress=False) for seed in SEEDS]
    return tuple(np.mean([(seconds, scored(counts, fit)) for seconds, fit in runs], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rscript")
    parser.add_argument("--only", default="", help="a pattern for the cases, as in reuters:10")
    args = parser.parse_args()
    for small in (nc.datasets.breast_cancer(), nc.datasets.state_of_the_union(50)):
        nc.fit(small, 2, tol=1e-6, progress=False)  # compile
    theirs, rows = peers.default_fits(), {}
    for name in matrices.TUNED + matrices.KEPT_BACK:
        counts = matrices.load(name, args.data)
        for case in product([name], (k for k in KS if k <= min(counts.shape))):
            if not re.search(args.only, "{}:{}".format(*case)):
                continue
            if case not in theirs.index and args.rscript:
                theirs.loc[case, :] = peers.fasttopics(args.rscript, counts.matrix, case[1])[:2]
                theirs.round(3).to_csv(peers.DEFAULT_FITS)
            if case in theirs.index:
                (seconds, deviance), peer = ours(counts, case[1]), theirs.loc[case]
                rows[case] = peer["seconds"] / seconds, 100 * (deviance / peer["deviance"] - 1)
    table = pd.DataFrame(rows, ["ratio", "excess"]).T.rename_axis(["counts", "k"])
    cells = table.apply(lambda row: f"{row['ratio']:.0f}, {row['excess']:+.2f}%", axis=1)
    study.show("Times faster, and our deviance over theirs", cells.unstack(sort=False))
    for label, names in (("tuned to", matrices.TUNED), ("kept back", matrices.KEPT_BACK)):
        ratios = table["ratio"][table.index.isin(names, "counts")]
        print(f"{label}: {len(ratios)} cases, geometric mean {gmean(ratios):.0f}")
    print(f"all: {gmean(table['ratio']):.0f}")


if __name__ == "__main__":
    main()
