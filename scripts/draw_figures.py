"""Draw the images of the README and of docs/plots.md: python scripts/draw_figures.py"""

from pathlib import Path

from matplotlib import pyplot

import nmfcheck_ppl as nc

FOLDER = Path(__file__).parent.parent / "docs" / "figures"
STYLE = {"figure.figsize": (6.4, 3.4), "axes.spines.top": False, "axes.spines.right": False}


def main() -> None:
    counts = nc.datasets.state_of_the_union(600)
    idata = nc.check(counts, k=5, group_by="era", block="speech", seed=0)
    with pyplot.style.context(["default", STYLE]):
        plots = {
            "bootstrap": nc.plot_bootstrap(idata),
            "bootstrap_vs_predictive": nc.plot_bootstrap_vs_predictive(idata),
            "mimno_blei": nc.plot_mimno_blei(idata, n=12),
            "structure": nc.plot_structure(idata, by="era"),
            "topics": nc.plot_topics(idata),
            "topic_effects": nc.plot_topic_effects(idata, "bs(year, df=4)", topic=[1, 2, 4]),
        }
        FOLDER.mkdir(exist_ok=True)
        for name, ax in plots.items():
            ax.figure.savefig(FOLDER / f"plot_{name}.png", dpi=100)


if __name__ == "__main__":
    main()
