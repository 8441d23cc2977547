"""From a result to the likely causes of its misfit, each with its next step as data."""

from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from ..checks.decision import Decision, decision_of
from ..checks.symptoms import CLEAR_Z
from ..data.labels import show_some
from ..families.family import Family, as_family
from ..fits.fitting import family_of
from ..results.inference_data import Groups
from ..runtime.spelling import Call, option
from ..statistics.catalogue import STATISTICS
from ..statistics.shape import LOWER_TAIL, VARIANCE_TREND
from ..statistics.statistic import Statistic

_FEW = 0.15  # of all terms or documents: past this, dropping them is no small repair
_MOSTLY = 0.6  # of the excess variance, so that dropping them mends most of the misfit
_MUCH_CLEANER = 0.05  # the others' effect over that of the few, or the noise is merely uneven
_ONE_TOPIC_MATTERS = 0.2  # a topic that removes less of the dispersion is not the main cause
_ONE_TOPIC_HELPS = 0.005  # a smaller share would be shown as 0%
_ZEROS_MATTER = 1 / 3  # the share of the effect that lost cells must explain to be its cause
_FEWEST_LOST = 0.01  # fewer lost cells than this are within the error of their estimate

Step = tuple[str | Call, ...]  # words and calls, in the order in which they are read


class Cause(NamedTuple):
    name: str
    evidence: str
    next_step: Step


class _Tested(NamedTuple):
    """The model that was tested, as far as the next step needs it."""

    k: Any
    family: Family | None  # None for a user's model, which no option of ours can change
    kept: dict[str, Any]  # the options that every next call must repeat


def diagnose(groups: Groups, alpha: float) -> list[Cause]:
    """The likeliest cause first; none if nothing was rejected."""
    model = _Tested("k", None, {})
    if "fit" in groups and "mode" not in groups:
        fit = groups["fit"]
        kept = {"fixed_factors": ...} if fit.attrs["n_fixed"] else {}
        model = _Tested(fit.sizes["topic"], as_family(fit.attrs["family"]), kept)
    by_group = _group_structure(groups.get("group_test"), model, alpha)
    test, signs = groups.get("bootstrap"), groups.get("symptoms", xr.Dataset())
    if test is None or decision_of(test, alpha) is not Decision.REJECTED:
        return by_group
    if test.attrs["method"] != "bias_corrected":
        evidence = "Causes are read from the default test, whose z is corrected for bias."
        step = Call("bootstrap", model.k, model.kept), " with the default method"
        return [*by_group, Cause("unclear", evidence, step)]
    is_clear, statistic = abs(test["z"][0]) > CLEAR_Z, STATISTICS[test["statistic"].values[0]]
    # A fitted dispersion leaves no net excess, so no few items can be said to hold most of it.
    can_be_local = "misfit" in groups and not statistic.tests_shape
    causes = _few_items(groups["misfit"], alpha) if can_be_local else []
    causes += _excess_zeros(test, signs)
    structure = _missing_structure(signs, model)
    if float(signs.get("next_topic_share", 1)) > _ONE_TOPIC_MATTERS:
        causes, structure = causes + structure, []
    if not causes and signs and (is_clear or statistic.tests_shape):
        causes = [_noise(statistic, bool(test["z"][0] > 0), model)]
    causes += structure
    return (causes + by_group if is_clear else by_group + causes) or [_UNCLEAR]


def _misfit(by: str) -> Call:
    return Call("misfit", None, {"by": by})


_UNCLEAR = Cause(
    "unclear",
    "No one cause stands out: the misfit is too slight, or of a kind that has no sign here.",
    (_misfit("term"), " and ", _misfit("doc")),
)


def _few_items(items: xr.Dataset, alpha: float) -> list[Cause]:
    causes = []
    for kind, plural in (("term", "terms"), ("doc", "documents")):
        columns = {name: items[f"{kind}_{name}"].to_series() for name in ("excess", "size")}
        table = pd.DataFrame(columns).dropna()
        # Bad items bend the fit, which gets some others flagged too. The worst are the suspects.
        flagged = table["excess"].where(items[f"{kind}_q_value"].to_series() <= alpha)
        few = flagged.rank(ascending=False) <= max(1, _FEW * len(table))
        if not few.any() or few.all():
            continue
        bad, rest, total = table[few].sum(), table[~few].sum(), table["excess"].sum()
        is_local = rest["excess"] * bad["size"] < _MUCH_CLEANER * bad["excess"] * rest["size"]
        if is_local and _MOSTLY * total < bad["excess"] < total / _MOSTLY:
            worst = table[few].sort_values("excess", ascending=False).index
            evidence = (
                f"{few.sum():,} of {len(table):,} {plural} hold "
                f"{min(bad['excess'] / total, 1):.0%} of the excess variance: {show_some(worst)}."
            )
            step = _misfit(kind), f", then check again without the flagged {plural}"
            causes.append((bad["excess"], Cause(f"a few bad {plural}", evidence, step)))
    return [max(causes)[1]] if causes else []


def _excess_zeros(test: xr.Dataset, signs: xr.Dataset) -> list[Cause]:
    lost = float(signs.get("zero_inflation", 0))
    # Losing that share of the cells would by itself make an effect of lost / (1 - lost).
    matters = lost / (1 - lost) >= max(_ZEROS_MATTER * float(test.get("effect", 0)), _FEWEST_LOST)
    if float(signs.get("zero_inflation_z", 0)) < CLEAR_Z or not matters:
        return []
    evidence = f"About {lost:.0%} of the cells that expect a count are zero for no modelled reason."
    step = "look for missing data, or check a zero-inflated model with nc.check(X, model=...)"
    return [Cause("excess zeros", evidence, (step,))]


def _missing_structure(signs: xr.Dataset, model: _Tested) -> list[Cause]:
    z, k = float(signs.get("structure_z", 0)), model.k
    evidence = f"The residuals share a pattern across documents (z = {z:.0f})"
    if "next_topic_share" not in signs:
        step = "let the model's mean vary more, as with a covariate or another factor"
        return [Cause("missing structure", f"{evidence}.", (step,))] if z > CLEAR_Z else []
    removed = float(signs["next_topic_share"])
    evidence += f"; one more topic removes {removed:.0%} of the overdispersion."
    call: str | Call = "give your model one more topic"
    if model.family:
        options = _unless_default(model.family) | model.kept
        ks = sorted({k, k + 1, k + 2, round(1.5 * k), 2 * k, 3 * k})
        call = Call("bootstrap", k + 1, options) if model.kept else Call("select_k", ks, options)
    return [Cause("too few topics", evidence, (call,))] if removed >= _ONE_TOPIC_HELPS else []


def _noise(statistic: Statistic, is_high: bool, model: _Tested) -> Cause:
    """What is wrong with the noise, when the misfit is spread over the whole matrix."""
    looser, step = None, _misfit("term")
    if looser:
        function = "bootstrap" if statistic.tests_shape else "check"
        step = Call(function, model.k, {"family": looser.name, **model.kept})
    if statistic is VARIANCE_TREND:
        pace = "faster" if is_high else "more slowly"
        step = Call("bootstrap", model.k, {"family": ..., **model.kept})
        step = step if model.kept else Call("compare_families", model.k)
        evidence = f"The variance grows {pace} with the mean than this family's."
        return Cause("wrong variance function", evidence, (step,))
    if statistic is LOWER_TAIL:
        evidence = (
            "Counts fall far below their rates more often than this noise allows."
            if is_high
            else "Some counts vary more than the dispersion implies, and most vary less."
        )
        return Cause("wrong shape of noise", evidence, (step,))
    if not is_high:
        evidence = "The counts vary less than the model allows, as when they are capped or are 0/1."
        return Cause("underdispersion", evidence, ("check that X holds the raw counts",))
    wider = "a wider law for the counts, such as NegativeBinomial2"
    evidence = "The excess variance is spread over many terms and documents."
    return Cause("general overdispersion", evidence, (step if model.family else wider,))


def _group_structure(test: xr.Dataset | None, model: _Tested, alpha: float) -> list[Cause]:
    if test is None or decision_of(test, alpha) is not Decision.REJECTED:
        return []
    name, terms = test.attrs["grouping"], test["term"].values[test["term_p_value"].values <= alpha]
    most = f", most of all {show_some(pd.unique(terms))}" if len(terms) else ""
    evidence = f"The groups of {name!r} use the topics' terms differently{most}."
    if "block" not in test.attrs:
        evidence += f" If documents come in clusters, such as donors, set {option('block', ...)}."
    # Labels that came without a name are no column of the metadata.
    names = {"by": name, "block": test.attrs.get("block")}
    options = {key: ... if value == "group" else value for key, value in names.items() if value}
    step = Call("misfit", None, {"by": options["by"]})
    if model.family:
        step = Call("check_groups", model.k, options | model.kept | _unless_default(model.family))
    return [Cause("group structure", evidence, (step,))]


def _unless_default(family: Family) -> dict[str, str]:
    return {} if family == family_of(None, None) else {"family": family.name}
