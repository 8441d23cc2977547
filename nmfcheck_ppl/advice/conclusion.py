"""Where the advice ends: the best model found, what is left of its misfit, and what still holds."""

import numpy as np
import xarray as xr

from ..checks.decision import Decision, decision_of
from ..checks.resampling.descriptions import RIGHT_SIZE, replication_table
from ..checks.rootogram import LEVEL
from .causes import Cause, has_no_natural_k
from .steps import Tested


def conclusion(model: Tested, causes: list[Cause]) -> list[str]:
    """Sentences, unless a step that helped is still to be taken."""
    groups = model.groups
    if not model.is_ours or "trials" not in groups or any(cause.is_tried for cause in causes):
        return []
    decision = decision_of(groups["bootstrap"], model.alpha)
    return [
        _best(model, decision),
        *_remainder(groups["trials"]),
        _replicating(groups["stability"])
        if "stability" in groups
        else _reliable(model, decision, causes),
    ]


def _best(model: Tested, decision: Decision) -> str:
    trials = model.groups["trials"]
    n_others = int((trials["k"] == model.k).sum()) - 1
    rivals = [f"none of {n_others} other kinds of noise"] * bool(n_others)
    if (trials["k"] > model.k).any() and not has_no_natural_k(model):
        rivals.append("nor another topic" if rivals else "no further topic")
    tried = (
        f": {', '.join(rivals)}{',' * (len(rivals) > 1)} predicts held-out counts clearly better"
    )
    outcome = {
        Decision.PASSES: "It passes the test.",
        Decision.REJECTED: "The test rejects it, so some misfit is left.",
        Decision.NO_VERDICT: "The test gives no verdict on it.",
    }
    scope = f" with k = {model.k}" * has_no_natural_k(model)
    return f"This is the best model found{scope}{tried * bool(rivals)}. {outcome[decision]}"


def _remainder(trials: xr.Dataset) -> list[str]:
    if "observed" not in trials:
        return []
    own = trials.isel(trial=int(np.abs(trials["gain"].values).argmin()), count=slice(1, None))
    off = float(np.abs(own["observed"] - own["expected"]).sum() / own["observed"].sum())
    text = f"It predicts how many held-out cells hold 1, 2, 3 and so on to within {off:.0%} overall"
    if np.isfinite(coverage := float(trials["coverage"])):
        text += f". Where it expects a count, {coverage:.0%} fall in its {LEVEL:.0%} range"
    return [f"{text}."]


def _replicating(found: xr.Dataset) -> str:
    """What halves of the documents have shown, which needs no model of the noise."""
    table = replication_table(found).dropna(subset="agreement")
    n, ratio = int(table["replicates"].sum()), float(found["error_ratio"])
    topics = "the topic that replicates" if n == 1 else f"the {n} topics that replicate"
    bars = "the intervals of topics(), topic_terms() and topic_effects()"
    text = f"You can rely on {topics}, and on {bars}." if n else f"You can rely on {bars}."
    if len(table) and not n:
        return "Do not interpret the fitted topics, since none replicates."
    if ratio > RIGHT_SIZE[1]:
        text += f" The model's own are {ratio:,.1f} times too narrow."
    return text


def _reliable(model: Tested, decision: Decision, causes: list[Cause]) -> str:
    n = int(model.groups["bootstrap"].get("supported_topics", model.k))
    topics = "the topics" if n == model.k else f"at most {n} of the topics"
    what = topics if n > 1 or model.k == 1 else "only the fitted rates"
    text = (
        f"You can use {what} as a summary of the counts, but the model's own error bars assume "
        "that it is true."
    )
    if decision is Decision.PASSES and not causes:
        text = f"Nothing speaks against the model or its error bars, and you can use {what}."
    halves = "nc.resample(X, idata=idata) gives intervals that hold, and the topics that replicate."
    return f"{text} {halves}"
