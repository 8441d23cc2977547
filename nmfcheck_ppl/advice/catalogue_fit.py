"""What the `exposures` group says of a catalogue: whom it fails, and which topics it confuses."""

from collections import Counter

import xarray as xr

from ..data.labels import show_some


def unexplained(exposures: xr.Dataset | None) -> str:
    """A sentence, if some documents are far from their reconstruction."""
    if exposures is None or "unexplained" not in exposures or not exposures["unexplained"].any():
        return ""
    table = exposures[["cosine", "expected_cosine"]].to_dataframe()[exposures["unexplained"].values]
    n, cosines = len(table), table.median()
    return (
        f"The topics cannot reconstruct {n:,} of {int(exposures['cosine'].count()):,} documents: "
        f"{show_some(table['cosine'].sort_values().index)}. {'Its' if n == 1 else 'Their median'} "
        f"cosine is {cosines['cosine']:.2f}, where chance alone would leave "
        f"{cosines['expected_cosine']:.2f}."
    )


def exposure_findings(exposures: xr.Dataset) -> list[str]:
    if "present" not in exposures:  # release 0.1.0 saved only the amounts
        return []
    users = exposures["present"].sum("doc").to_series().sort_values(ascending=False, kind="stable")
    cosine, expected = (float(exposures[name].median()) for name in ("cosine", "expected_cosine"))
    found = [
        f"Topics in use: {(users > 0).sum():,} of {len(users):,}, most often "
        f"{show_some(users.index[users > 0])}. The median reconstruction cosine is "
        f'{cosine:.3f}, and {expected:.3f} is expected. idata["exposures"] has the amounts, their '
        "intervals and their p-values."
    ]
    has_rival = exposures["rival"] != ""
    if has_rival.any():
        rivals = exposures["rival"].to_series()[has_rival.to_series()]
        pairs = Counter(" and ".join(sorted((str(own), to))) for (_, own), to in rivals.items())
        n, n_docs = int(has_rival.any("topic").sum()), int(exposures["cosine"].count())
        found.append(
            f"In {n:,} of {n_docs:,} documents, two topics cannot be told apart: "
            f"{'; '.join(f'{pair} in {times:,}' for pair, times in pairs.most_common(3))}. The "
            "variable `rival` names them all."
        )
    return found
