"""From a result to the likely causes of its misfit, each with its next step as data."""

from typing import NamedTuple

import pandas as pd
import xarray as xr

from ..checks.decision import Decision, decision_of
from ..checks.misfit import misfit_table
from ..checks.symptoms import CLEAR_Z
from ..checks.trials import MORE_TOPICS, NOISE_DISCOUNT
from ..data.labels import show, show_some
from ..families.family import Family, as_family
from ..fits.adjusting import CONFOUNDED
from ..results.inference_data import Groups
from ..runtime.spelling import Call, option
from ..statistics.catalogue import STATISTICS
from ..statistics.shape import VARIANCE_TREND
from .catalogue_fit import unexplained
from .steps import Tested

_FEW = 0.15  # of all terms or documents: past this, dropping them is no small repair
_MOSTLY = 0.6  # of the excess variance, so that dropping them mends most of the misfit
_MUCH_CLEANER = 0.05  # the others' effect over that of the few, or the noise is merely uneven
_FEWEST_LOST, _ZEROS_GAIN = 0.03, 0.02  # a share of the cells, and a log-likelihood for each
_FEWEST_COPIES = 0.02  # of the documents
_SLIGHT = 0.05  # bits for each nonzero

Step = tuple[str | Call, ...]  # words and calls, in the order in which they are read


class Cause(NamedTuple):
    name: str
    evidence: str
    next_step: Step
    gain: float = 0  # of the step, on held-out counts

    @property
    def is_tried(self) -> bool:
        """Whether the step is one call that helped on a sample, with a comment on its time."""
        return self.gain > 0 and isinstance(self.next_step[0], Call)


def diagnose(groups: Groups, alpha: float) -> list[Cause]:
    """The likeliest cause first: faults of the counts, then the steps that helped, best first."""
    model, test = Tested(groups, alpha), groups.get("bootstrap")
    by_group = _group_structure(model)
    if test is None:
        return by_group
    is_rejected = decision_of(test, alpha) is Decision.REJECTED
    if is_rejected and test.attrs["method"] != "bias_corrected":
        evidence = "Causes are read from the default test, whose z is corrected for bias."
        return [*by_group, Cause("unclear", evidence, ("run it again with the default method",))]
    signs = groups.get("symptoms", xr.Dataset())
    ranked = [(c.gain, c) for c in _more_topics(model) + by_group if c.gain]
    ranked += [(NOISE_DISCOUNT * cause.gain, cause) for cause in _wider_noise(model)]
    steps = [cause for _, cause in sorted(ranked, key=lambda pair: -pair[0])]
    few = _few_items(model, is_rejected, steps[0].name if steps else "")
    if missing := _missing_signature(model):
        few, steps = missing, [step for step in steps if step.name != "too few topics"]
    causes = _excess_zeros(signs) + few + steps + _copies(model, signs)
    causes += [cause for cause in by_group if not cause.gain]
    if is_rejected and not causes:
        return _unexplained(model, test, signs)
    return causes


def _gain_text(trial: xr.Dataset, family: Family) -> str:
    unit = "token" if family.support == "counts" else "cell"
    return f"predicts held-out counts {float(trial['gain']):.2g} bits a {unit} better"


def _helpful_trials(model: Tested, *, add_topics: bool) -> list[xr.Dataset]:
    """Those that add topics, in rising order, or the one that changes the noise."""
    trials = model.groups.get("trials", xr.Dataset(coords={"trial": []}))
    rows = (trials.isel(trial=i) for i in range(trials.sizes["trial"]))
    return [row for row in rows if row["helps"] and (row["k"] > model.k) == add_topics]


def has_no_natural_k(model: Tested) -> bool:
    """Whether topics help, and yet no number of them that was tried is plainly the last.

    Most real counts are like that, and to advise one more topic each time would never end.
    """
    found = _helpful_trials(model, add_topics=True)
    if not found or len(found) == len(MORE_TOPICS):
        return bool(found)
    pattern = float(model.groups.get("symptoms", xr.Dataset()).get("structure_z", 0))
    return pattern > CLEAR_Z and _is_slight(model, found[-1], _SLIGHT * 2)


def _is_slight(model: Tested, trial: xr.Dataset, bits: float) -> bool:
    attrs = model.groups["trials"].attrs
    return bool(trial["gain"] * attrs["hidden_size"] < bits * attrs["hidden_nonzeros"])


def _missing_signature(model: Tested) -> list[Cause]:
    """It is read from the reconstructions, which no dispersion can improve."""
    if not (evidence := unexplained(model.groups.get("exposures"))):
        return []
    residual = 'nc.match(idata["exposures"]["residual"], catalogue)'
    step: Step = (f"look up what they lack with {residual}, and add it to the fixed topics",)
    if found := _helpful_trials(model, add_topics=True):
        k, gain = int(found[-1]["k"]), float(found[-1]["gain"])
        if not has_no_natural_k(model):
            evidence += (
                f" A model with {k - model.k} more, learned from the counts, "
                f"{_gain_text(found[-1], model.family)}. {residual} looks up what they lack."
            )
            return [Cause("a missing signature", evidence, model.changed(k=k), gain)]
    return [Cause("a missing signature", evidence, step)]


def _wider_noise(model: Tested) -> list[Cause]:
    if not (found := _helpful_trials(model, add_topics=False)):
        return []
    trial = found[0]
    family, gain = as_family(trial["family"].item()), float(trial["gain"])
    name = {"term": "dispersion by term", "doc": "dispersion by document"}.get(
        family.dispersion_by or "", "general overdispersion"
    )
    if family.skips_zeros:
        name = "bursty terms" if family.dispersion_by else "noise that is too wide"
    evidence = f"{_capital(family.noise)} {_gain_text(trial, family)}."
    if _is_slight(model, trial, _SLIGHT):
        evidence += " That is a small gain."
    if model.is_ours:
        return [Cause(name, evidence, model.changed(family=family), gain)]
    step = "give your model a wider law for the counts, such as NegativeBinomial2"
    return [Cause(name, evidence, (step,), gain)] if model.family.variance_is_rate else []


def _more_topics(model: Tested) -> list[Cause]:
    if not (found := _helpful_trials(model, add_topics=True)):
        return []
    k, gain = int(found[-1]["k"]), float(found[-1]["gain"])
    evidence = f"A model of {k} topics {_gain_text(found[-1], model.family)}."
    step: Step = (f"give your model {k} topics",)
    if (rivals := _helpful_trials(model, add_topics=False)) and NOISE_DISCOUNT * rivals[0][
        "gain"
    ] > gain:
        return []  # under the wrong noise, topics also fit that noise
    if has_no_natural_k(model):
        evidence += " But the counts have no natural number of topics: k is your choice of detail."
        step = ("raise k if you want finer topics",)
    elif model.is_ours:
        step = model.changed(k=k)
    return [Cause("too few topics", evidence, step, gain)]


def _group_structure(model: Tested) -> list[Cause]:
    test, alpha = model.groups.get("group_test"), model.alpha
    if test is None or not (test.get("helps") or decision_of(test, alpha) is Decision.REJECTED):
        return []
    name, terms = test.attrs["grouping"], test["term"].values[test["term_p_value"].values <= alpha]
    most = f", most of all {show_some(pd.unique(terms))}" if len(terms) else ""
    is_adjusted = "groups" in model.groups.get("fit", ())
    most += ", even after the adjustment" * is_adjusted
    evidence = f"The groups of {show(name)} use the topics' terms differently{most}."
    if decision_of(test, alpha) is not Decision.REJECTED:
        evidence = f"The direct test does not show that the groups of {show(name)} differ."
    if "block" not in test.attrs:
        evidence += (
            f" If documents come in clusters, such as donors, name them in {option('block')}."
        )
    if not test.get("helps", False):
        tried = " Adjusting for them does not predict held-out counts better." * ("helps" in test)
        step: Step = ("if the difference matters to you, fit each group's documents on their own",)
        return [Cause("group structure", evidence + tried, step)]
    evidence += f" A model that adjusts for them {_gain_text(test, model.family)}."
    evidence += " Adjust only for groups that are a nuisance, such as batches."
    step = ("give your model an effect of the groups",)
    step = model.changed(adjust=True) if model.is_ours else step
    if test["between_groups"] > CONFOUNDED:
        evidence += " A topic follows these groups, and adjusting would take it out."
        step = ("only if they are not what you study, ", *step)
    return [Cause("group structure", evidence, step, float(test["gain"]))]


def _few_items(model: Tested, is_rejected: bool, best_step: str) -> list[Cause]:
    """A few may fail because they share a topic or a group, which is then the better answer."""
    if "misfit" not in model.groups or best_step in ("too few topics", "group structure"):
        return []
    fits_dispersion = STATISTICS[model.groups["bootstrap"]["statistic"].values[0]].tests_shape
    causes = []
    for kind, plural in (("term", "terms"), ("doc", "documents")):
        table = misfit_table(model.groups, kind, model.alpha).dropna(subset="excess")
        few = _hold_the_excess(table) if is_rejected and not fits_dispersion else table[:0]
        if few.empty and kind == "doc" and best_step in ("", "dispersion by document"):
            few = _far_worse(table, model.groups["misfit"])
        if len(few):
            share = few["excess"].sum() / table["excess"][table["flagged"]].sum()
            evidence = (
                f"{len(few):,} of {len(table):,} {plural} hold {share:.0%} of the flagged "
                f"{plural}' excess variance: {show_some(few.index)}."
            )
            step = (
                "read them in ",
                Call("misfit", None, {"by": kind}),
                ", and drop any that are faulty",
            )
            causes.append((few["excess"].sum(), Cause(f"a few bad {plural}", evidence, step)))
    return [max(causes)[1]] if causes else []


def _hold_the_excess(table: pd.DataFrame) -> pd.DataFrame:
    """The worst of the flagged, if the others fit well. Bad items get good ones flagged too."""
    few = table["flagged"] & (table["flagged"].cumsum() <= max(1, _FEW * len(table)))
    bad, rest = (table.loc[rows, ["excess", "size"]].sum() for rows in (few, ~few))
    is_local = rest["excess"] * bad["size"] < _MUCH_CLEANER * bad["excess"] * rest["size"]
    total = table["excess"].sum()
    return table[few & (is_local and _MOSTLY * total < bad["excess"] < total / _MOSTLY)]


def _far_worse(documents: pd.DataFrame, items: xr.Dataset) -> pd.DataFrame:
    """Those that stand out, if they alone would show in the whole matrix's excess.

    This also serves a fitted dispersion, which leaves no net excess to take a share of.
    """
    excess, few = documents["excess"], documents["stands_out"]
    spread = float(items["doc_null_excess"].var("null_draw").sum()) ** 0.5
    least = max(CLEAR_Z * spread, _MOSTLY * excess[documents["flagged"]].sum())
    return documents[few & (excess[few].sum() > least)]


def _excess_zeros(signs: xr.Dataset) -> list[Cause]:
    lost, z, gain = (float(signs.get(f"zero_inflation{end}", 0)) for end in ("", "_z", "_gain"))
    if z < CLEAR_Z or lost < _FEWEST_LOST or gain < _ZEROS_GAIN:
        return []
    evidence = f"About {lost:.0%} of the cells that expect a count are zero, whatever the noise."
    step = "look for missing data, or test the zero-inflated model of docs/recipes.md with model="
    return [Cause("excess zeros", evidence, (step,))]


def _copies(model: Tested, signs: xr.Dataset) -> list[Cause]:
    n, by_chance = (int(signs.get(name, 0)) for name in ("copies", "chance_copies"))
    if (
        n < 2 * by_chance + 2 + 5 * bool(by_chance)
        or n < _FEWEST_COPIES * model.groups["documents"].sizes["doc"]
    ):
        return []
    evidence = f"{n:,} documents are exact copies of others, so their noise counts twice."
    return [Cause("duplicated documents", evidence, ("keep one of each, and check again",))]


def _unexplained(model: Tested, test: xr.Dataset, signs: xr.Dataset) -> list[Cause]:
    """A rejection that no step mended."""
    statistic, z = STATISTICS[test["statistic"].values[0]], float(test["z"][0])
    if (pattern := float(signs.get("structure_z", 0))) > CLEAR_Z and "fit" not in model.groups:
        evidence = f"The residuals share a pattern across documents (z = {pattern:.0f})."
        step = "let the model's mean vary more, as with a covariate or another factor"
        return [Cause("missing structure", evidence, (step,))]
    if statistic is VARIANCE_TREND:
        pace = "faster" if z > 0 else "more slowly"
        evidence = f"The variance grows {pace} with the mean than this family's."
        call = Call("compare_families", model.k)
        return [Cause("wrong variance function", evidence, ("compare the others with ", call))]
    if z < -CLEAR_Z and not statistic.tests_shape:
        evidence = "The counts vary less than the model allows, as when they are capped or are 0/1."
        return [Cause("underdispersion", evidence, ("check that X holds the raw counts",))]
    if model.is_ours and "trials" in model.groups:
        return []  # the conclusion says what is left
    if statistic.tests_shape:
        evidence = "The noise has the right size, but counts far below their rates are too "
        evidence += "common." if z > 0 else "rare."
        return [Cause("wrong shape of noise", evidence, ("try another law for the counts",))]
    if z > CLEAR_Z:
        evidence = "The excess variance is spread over many terms and documents."
        step = option("family", "auto") if model.is_ours else "NegativeBinomial2"
        return [Cause("general overdispersion", evidence, (f"use wider noise, such as {step}",))]
    return []


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
