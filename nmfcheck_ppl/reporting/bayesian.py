"""The chains and the Mimno-Blei checks, in sentences."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from ..data.labels import show_some
from ..posterior.diagnostics import falls_short
from ..results.inference_data import Groups
from ..runtime.spelling import option
from .standing import name_topics

_FAILS = 3  # Mimno-Blei's z; the largest of a few topics seldom passes it by chance
_APART = 2  # times the next topic's z
_UNUSED = "The verdict and the topics' tables do not use them, and the checks use only their rates."


def chain_cautions(groups: Groups) -> list[str]:
    if "posterior" not in groups:
        return []
    attrs, cautions = groups["posterior"].attrs, []
    r_hat, ess, n = (attrs.get(name, np.nan) for name in ("max_r_hat", "min_ess", "n_divergent"))
    disagreeing, moved = (
        pd.Index(json.loads(attrs.get(f"{kind}_topics", "[]"))) for kind in ("disagreeing", "moved")
    )
    if falls_short(r_hat, ess) or n > 0:
        facts = [f"R-hat {r_hat:.2f} for {attrs['max_r_hat_of']}"] if np.isfinite(r_hat) else []
        facts.append(f"effective sample size {ess:.0f}" + (f", {n} divergences" if n else ""))
        length = groups["posterior"].sizes["draw"] * attrs.get("thin", 1)
        advice = f"Raise {option('draws')} well above {length:,} before you quote the posterior."
        if len(disagreeing):
            advice = (
                f"They disagree on {name_topics(disagreeing)}, so do not quote the posterior for "
                f"those. Raising {option('draws')} well above {length:,} helps unless the counts "
                "allow several different sets of topics."
            )
        cautions.append(
            f"The posterior's chains mixed poorly ({', '.join(facts)}). {advice} {_UNUSED}"
        )
    if len(moved):
        cautions.append(
            f"In the posterior, {name_topics(moved, 'has', 'have')} quite other terms or another "
            "share than in the fit. The tables and plots here show the fit's topics, and ArviZ's "
            "show the posterior's."
        )
    return cautions


def mimno_blei_findings(groups: Groups) -> list[str]:
    if "mimno_blei" not in groups:
        return []
    result = groups["mimno_blei"]
    found = [("document", _mimno_blei(result, "", ""))]
    for by in result.indexes.get("grouping", ()):
        own = result.sel(grouping=by)
        found.append((by, _mimno_blei(own, "group_", "_shuffled") + _blind_spots(own)))
    return [f"Mimno-Blei, by {by}: {text}." for by, text in found if text]


def _blind_spots(result: xr.Dataset) -> str:
    """Shuffled labels spread a topic over more groups, which raises the replicates' MI."""
    z = result["group_mi_z_shuffled"].to_series()
    if not len(blind := z.index[z < -_FAILS]):
        return ""
    return (
        f". It cannot judge {name_topics(blind)}, which some groups use far more than others; "
        "compare_groups allows for that"
    )


def _mimno_blei(result: xr.Dataset, prefix: str, suffix: str) -> str:
    """A topic is named only if both its z and its excess, in bits a token, set it apart.

    Among topics that fail alike, z would only pick the largest.
    """
    z = result[f"{prefix}mi_z{suffix}"].to_series().dropna().sort_values(ascending=False)
    if z.empty:
        return ""
    failing, worst = z[z > _FAILS], z.index[0]
    if failing.empty:
        return f"no topic stands out (largest z = {z.max():.1f})"
    bits = result[f"{prefix}mi"] - result[f"{prefix}mi_replicates{suffix}"].mean("replicate")
    is_apart = (z.iloc[1:] * _APART < z.max()).all()
    if is_apart and bits.to_series().loc[failing.index].idxmax() == worst:
        own = result.sel(topic=worst)
        terms = pd.Series(own[f"{prefix}imi_z{suffix}"].values, own["top_term"].values).nlargest(3)
        verb = "stands out" if len(z) > 1 else "fails"
        return (
            f"topic {worst} {verb} (z = {z.max():.1f}), most in its terms {show_some(terms.index)}"
        )
    if len(failing) == 1:
        return f"no topic stands apart from the others (z = {z.max():.1f}, then {z.iloc[1]:.1f})"
    some = (
        "every topic fails" if len(failing) == len(z) else f"{len(failing)} of {len(z)} topics fail"
    )
    return f"{some} (z = {failing.min():.1f} to {z.max():.1f}), and none stands apart"
