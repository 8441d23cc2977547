"""From a result to the likely causes of its misfit, and the call to try next."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ..data.labels import show_some
from ..results.inference_data import InferenceData, groups_of
from .decision import Decision, decision_of
from .symptoms import CLEAR_Z

_FEW = 0.15  # the most, as a share of all terms or documents
_MOSTLY = 0.6  # of the excess variance
_MUCH_CLEANER = 0.05  # the other items' effect, over that of the few
_ONE_TOPIC_MATTERS = 0.2  # the share of the dispersion that one more topic removes
_ONE_TOPIC_HELPS = 0.005  # a smaller share would be shown as 0%


class Cause(NamedTuple):
    name: str
    evidence: str
    next_step: str


def diagnose(idata: InferenceData, alpha: float) -> list[Cause]:
    """The likeliest cause first; none if nothing was rejected."""
    groups = groups_of(idata)
    by_group = _group_structure(groups, alpha) if "group_test" in groups else []
    if (
        "bootstrap" not in groups
        or decision_of(groups["bootstrap"], alpha) is not Decision.REJECTED
    ):
        return by_group
    if "fit" not in groups or "symptoms" not in groups:
        return _few_items(groups["misfit"], alpha) + by_group or [_OWN_MODEL]
    test, signs, fit = groups["bootstrap"], groups["symptoms"], groups["fit"]
    k, family = fit.sizes["topic"], fit.attrs["family"]
    z = float(test["z"][0])
    if test.attrs["method"] != "bias_corrected":
        return [*by_group, _OTHER_METHOD]
    causes = _few_items(groups["misfit"], alpha) + _excess_zeros(test, signs)
    topics = _missing_topics(signs, k, fit.attrs["n_fixed"])
    if float(signs.get("next_topic_share", 0)) > _ONE_TOPIC_MATTERS:
        causes, topics = causes + topics, []
    if not causes and (abs(z) > CLEAR_Z or "dispersion" in fit):  # that test is of the shape itself
        causes = [_noise(test, family, k, fit.attrs["n_fixed"])]
    causes += topics
    return (causes + by_group if abs(z) > CLEAR_Z else by_group + causes) or [_UNCLEAR]


_UNCLEAR = Cause(
    "unclear",
    "No one cause stands out: the misfit is too slight, or of a kind that has no sign here.",
    'nc.misfit(idata, by="term") and nc.misfit(idata, by="doc")',
)
_OWN_MODEL = Cause(
    "unclear",
    "The misfit is not confined to a few terms or documents. Other causes are read from the "
    "topics of a built-in model, which this result lacks.",
    "another law for the counts, such as NegativeBinomial2; or nc.bootstrap(X, k) for the causes",
)
_OTHER_METHOD = Cause(
    "unclear",
    "Causes are read from the default test, whose z is corrected for bias.",
    "nc.bootstrap(X, k) with the default method",
)


def _few_items(items: xr.Dataset, alpha: float) -> list[Cause]:
    causes = []
    for kind, plural in (("term", "terms"), ("doc", "documents")):
        table = (
            items[[f"{kind}_{name}" for name in ("excess", "size", "q_value")]].to_pandas().dropna()
        )
        table.columns = ["excess", "size", "q_value"]
        # Bad items bend the fit, which gets some others flagged too. The worst are the suspects.
        flagged = table["excess"].where(table["q_value"] <= alpha)
        few = flagged.rank(ascending=False) <= max(1, _FEW * len(table))
        if not few.any() or few.all():
            continue
        bad, rest, total = table[few].sum(), table[~few].sum(), table["excess"].sum()
        is_local = rest["excess"] * bad["size"] < _MUCH_CLEANER * bad["excess"] * rest["size"]
        # An estimated dispersion leaves no net excess, only items above it and items below.
        if is_local and _MOSTLY * total < bad["excess"] < total / _MOSTLY:
            worst = table[few].sort_values("excess", ascending=False).index
            evidence = (
                f"{few.sum():,} of {len(table):,} {plural} hold "
                f"{min(bad['excess'] / total, 1):.0%} of the excess variance: {show_some(worst)}."
            )
            step = f'nc.misfit(idata, by="{kind}"), then check again without the flagged {plural}'
            causes.append((bad["excess"], Cause(f"a few bad {plural}", evidence, step)))
    return [max(causes)[1]] if causes else []


def _excess_zeros(test: xr.Dataset, signs: xr.Dataset) -> list[Cause]:
    lost, effect = float(signs.get("zero_inflation", 0)), max(float(test["effect"]), 0)
    # Losing that share of the cells would by itself make an effect of lost / (1 - lost).
    if float(signs.get("zero_inflation_z", 0)) < CLEAR_Z or lost / (1 - lost) < max(
        effect / 3, 0.01
    ):
        return []
    evidence = f"About {lost:.0%} of the cells that expect a count are zero for no modelled reason."
    step = "look for missing data, or check a zero-inflated model with nc.check(X, model=...)"
    return [Cause("excess zeros", evidence, step)]


def _missing_topics(signs: xr.Dataset, k: int, n_fixed: int) -> list[Cause]:
    removed = float(signs.get("next_topic_share", 0))
    if removed < _ONE_TOPIC_HELPS:
        return []
    evidence = (
        f"The residuals share a pattern across documents (z = {float(signs['structure_z']):.0f}); "
        f"one more topic removes {removed:.0%} of the overdispersion."
    )
    ks = sorted({k, k + 1, k + 2, round(1.5 * k), 2 * k, 3 * k})
    step = f"nc.bootstrap(X, {k + 1}, fixed_factors=...)" if n_fixed else f"nc.select_k(X, {ks})"
    return [Cause("too few topics", evidence, step)]


def _noise(test: xr.Dataset, family: str, k: int, n_fixed: int) -> Cause:
    """What is wrong with the noise, when the misfit is spread over the whole matrix."""
    is_high, statistic = bool(test["z"][0] > 0), test["statistic"].values[0]
    fixed = ", fixed_factors=..." if n_fixed else ""
    if statistic == "variance_trend":
        pace = "faster" if is_high else "more slowly"
        evidence = f"The variance grows {pace} with the mean than this family's."
        step = (
            f"nc.bootstrap(X, {k}, family=...{fixed})" if fixed else f"nc.compare_families(X, {k})"
        )
        return Cause("wrong variance function", evidence, step)
    if statistic == "lower_tail":
        evidence = (
            "Counts fall far below their rates more often than a negative binomial allows."
            if is_high
            else "Some counts vary more than the dispersion implies, and most vary less."
        )
        finer = f'nc.bootstrap(X, {k}, family=nc.NegativeBinomial(by="term"){fixed})'
        step = finer if family == "negative_binomial" else 'nc.misfit(idata, by="term")'
        return Cause("wrong shape of noise", evidence, step)
    if not is_high:
        evidence = "The counts vary less than the model allows, as when they are capped or are 0/1."
        return Cause("underdispersion", evidence, "check that X holds the raw counts")
    evidence = "The excess variance is spread over many terms and documents."
    step = f'nc.check(X, {k}, family="negative_binomial"{fixed})'
    return Cause("general overdispersion", evidence, step)


def _group_structure(groups: dict[str, xr.Dataset], alpha: float) -> list[Cause]:
    test, k = groups["group_test"], groups["fit"].sizes["topic"] if "fit" in groups else "k"
    if decision_of(test, alpha) is not Decision.REJECTED:
        return []
    name = test.attrs["grouping"]
    terms = list(
        dict.fromkeys(test["term"].values[: max(1, int(np.sum(test["term_p_value"] <= alpha)))])
    )
    evidence = (
        f"The groups of {name!r} use the topics' terms differently, most of all {show_some(terms)}."
    )
    block = f", block={_argument(test.attrs['block'])}" if "block" in test.attrs else ""
    if not block:
        evidence += " If the documents come in clusters, such as speeches or donors, set block=."
    step = f"nc.check_groups(X, {k}, by={_argument(name)}{block})"
    return [Cause("group structure", evidence, step)]


def _argument(grouping: str) -> str:
    """Labels that came without a name are no column of the metadata."""
    return "..." if grouping == "group" else repr(grouping)
