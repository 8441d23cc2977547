"""A result's findings as sentences and tables, which `summary` and the report both show."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..advice.catalogue_fit import exposure_findings
from ..advice.causes import Cause, diagnose
from ..advice.conclusion import conclusion
from ..advice.steps import Tested
from ..checks.bootstrap.outcome import nulls_of
from ..checks.decision import USUAL_LEVEL, Decision, decide, decision_of, floor_of
from ..checks.misfit import misfit_table
from ..data.labels import show, show_some
from ..families.family import as_family
from ..results.inference_data import Groups, InferenceData, groups_of
from ..results.left_out import left_out_notes
from ..runtime.arguments import proportion
from ..runtime.spelling import SPELLING, Call, option
from ..statistics.catalogue import STATISTICS
from . import standing
from .bayesian import chain_cautions, mimno_blei_findings

_CHECKS = {"bootstrap", "posterior_states", "predictive", "mimno_blei", "group_test", "stability"}


@dataclass(frozen=True)
class Verdict:
    """`rejected` is None where there is no verdict. Sentences that do not apply are empty."""

    model: str
    data: str
    supplied: str  # how far the user's own fit is from the best
    rejected: bool | None
    headline: str
    error_bars: str
    size: str
    topics: str
    replication: str
    worst: str  # the documents and terms that stand out
    causes: list[dict[str, Any]]  # name, evidence, next_step, and whether that is_tried
    conclusion: list[str]
    findings: list[str]
    cautions: list[str]
    table: pd.DataFrame  # by (check, statistic): observed, null_mean, z, p_value, p, note


def verdict(idata: InferenceData, alpha: float | None = None) -> Verdict:
    groups = groups_of(idata)
    if not groups.keys() & _CHECKS:
        raise ValueError("This InferenceData holds no check. Make one with check() or bootstrap().")
    alpha = level_of(groups, alpha)
    (rejected, headline), causes = _headline(groups, alpha), diagnose(groups, alpha)
    return Verdict(
        model=_model(groups),
        data=_data(groups),
        supplied=standing.supplied_fit(groups),
        rejected=rejected,
        headline=headline,
        error_bars=standing.error_bars(groups),
        size="" if rejected is None else _size(groups["bootstrap"], groups),
        topics=_topics(groups.get("bootstrap", xr.Dataset())),
        replication=standing.replicating(groups),
        worst=_worst(groups, alpha),
        causes=list(map(_worded, causes)),
        conclusion=conclusion(Tested(groups, alpha), causes),
        findings=_findings(groups, alpha),
        cautions=_cautions(groups),
        table=_table(groups),
    )


def level_of(groups: Groups, alpha: float | None) -> float:
    """`alpha`, or else the level that the check was given."""
    own = [groups[name].attrs["alpha"] for name in ("bootstrap", "predictive") if name in groups]
    return proportion([*own, USUAL_LEVEL][0] if alpha is None else alpha, "alpha")


def _worded(cause: Cause) -> dict[str, Any]:
    parts = (SPELLING.get().call(p) if isinstance(p, Call) else p for p in cause.next_step)
    return cause._asdict() | {"next_step": "".join(parts), "is_tried": cause.is_tried}


def _worst(groups: Groups, alpha: float) -> str:
    sentences = []
    for kind, name in (("doc", "document"), ("term", "term")) if "misfit" in groups else ():
        table = misfit_table(groups, kind, alpha).dropna(subset="z")
        worst = table[table["stands_out"]].sort_values("z", ascending=False).index
        n_flagged, verb = int(table["flagged"].sum()), "stands" if len(worst) == 1 else "stand"
        if len(worst):
            among = f"Of {n_flagged:,} flagged {name}s, " if n_flagged > 1 else f"Of the {name}s, "
            sentences.append(f"{among}{len(worst):,} {verb} out from the rest: {show_some(worst)}.")
    return " ".join(sentences)


def p_text(p_value: float, floor: float) -> str:
    """A p-value at its floor is only a bound."""
    return f"p <= {floor:.2g}" if 0 < p_value <= floor * (1 + 1e-9) else f"p = {p_value:.2g}"


def _headline(groups: Groups, alpha: float) -> tuple[bool | None, str]:
    if "bootstrap" not in groups:
        return None, "No verdict: this result has no bootstrap."
    test = groups["bootstrap"]
    first, floor, decision = test.isel(statistic=0), floor_of(test), decision_of(test, alpha)
    name, p_value, z = str(first["statistic"].item()), float(first["p_value"]), float(first["z"])
    evidence = f"{p_text(p_value, floor)}, z = {z:+.1f}"
    if decision is Decision.REJECTED:
        reason = STATISTICS[name].too_high if z > 0 else STATISTICS[name].too_low
        return True, f"The model is rejected: {reason} ({evidence})."
    if decision is Decision.PASSES:
        text = f"The model passes: no evidence against it at alpha = {alpha:g} ({evidence})."
        if has_no_topics(test):
            text = f"The counts show no topics. The model passes, but so would noise ({evidence})."
        return False, text
    if withheld := first["withheld"].item():
        return None, f"No verdict: the p-value of {name} is withheld, as {withheld}."
    return None, (
        f"No verdict: {test.sizes['outer_draw']} replicates cannot give a p-value below "
        f"{floor:.2g}, and alpha is {alpha:g}. Raise {option('n_outer')}."
    )


def has_no_topics(test: xr.Dataset) -> bool:
    """Whether several free topics were fitted, and the documents do not differ beyond noise."""
    return int(test.get("supported_topics", 0)) == 1 < test.attrs["k"] and not test.attrs["n_fixed"]


def _topics(test: xr.Dataset) -> str:
    """How many of the topics can be told from noise."""
    if "supported_topics" not in test or test.attrs["k"] == 1:
        return ""
    n_fixed, k = (test.attrs[name] for name in ("n_fixed", "k"))
    n, free = int(test["supported_topics"]) - n_fixed, k - n_fixed
    if has_no_topics(test):
        return (
            f"Only 1 of the {k} topics can be told from noise, and that one is the terms' overall "
            "frequencies. Do not interpret the topics."
        )
    kind = "free topics" if n_fixed else "topics"
    if free == 1:
        return f"The free topic {'can' if n else 'cannot'} be told from the model's noise."
    if n == free:
        return (
            f"{'Both' if free == 2 else f'All {free}'} {kind} can be told from the model's noise."
        )
    return (
        f"{f'Only {n}' if n else 'None'} of the {free} {kind} can be told from the model's noise, "
        "so some fit chance patterns, or split a real topic."
    )


def _size(test: xr.Dataset, groups: Groups) -> str:
    if STATISTICS[test["statistic"].values[0]].tests_shape:
        if "dispersion" not in groups.get("fit", ()):
            return ""
        dispersion = groups["fit"]["dispersion"]
        median = "median " if dispersion.ndim else ""
        size = f"{median}estimated dispersion is {float(dispersion.median()):.3g}"
        return f"As a negative binomial's, the {size}." if "mode" in groups else f"The {size}."
    if "effect" not in test:
        return ""
    effect, lower, upper = (float(test[f"effect{end}"]) for end in ("", "_lower", "_upper"))
    level = 100 - 100 * test.attrs["alpha"]
    interval = f"effect {effect:.2g}, {level:g}% interval {lower:.2g} to {upper:.2g}"
    if lower > 0:
        return (
            f"The rates carry unexplained noise of about {np.sqrt(effect):.0%} ({interval}), "
            f"like a negative binomial of size {1 / effect:,.3g}."
        )
    if upper > 0:
        return f"Any unexplained noise in the rates is under {np.sqrt(upper):.1%} ({interval})."
    return f"The variance falls short of the model's ({interval})."


def _model(groups: Groups) -> str:
    if "mode" in groups:
        return f"Your model {show(groups['mode'].attrs['model'])}"
    if "fit" not in groups:
        return "A topic model"
    fit = groups["fit"]
    family, n_fixed = fit.attrs["family"], fit.attrs["n_fixed"]
    name = as_family(family).title
    by_map = " by MAP" if "prior" in fit.attrs else ""
    fixed = f" ({n_fixed} fixed)" if n_fixed else ""
    adjusted = f", adjusted for {show(fit['groups'].attrs['name'])}" if "groups" in fit else ""
    return f"{name}{by_map}, k = {fit.sizes['topic']}{fixed}{adjusted}"


def _data(groups: Groups) -> str:
    if "documents" not in groups:
        return ""
    n_docs, n_terms = groups["documents"].sizes["doc"], groups["terms"].sizes["term"]
    return f"{n_docs:,} documents x {n_terms:,} terms; {groups['documents'].attrs['orientation']}"


def _findings(groups: Groups, alpha: float) -> list[str]:
    found = []
    if "reduced_outer" in groups.get("bootstrap", ()):
        found.append(
            "Topics that only fit noise mislead the test, so it was run with and without them. The "
            "model is rejected only if the data lie beyond both sets of replicates, on one side."
        )
    if "group_test" in groups:
        test = groups["group_test"]
        name, decision = show(test.attrs["grouping"]), decision_of(test, alpha)
        if decision is Decision.NO_VERDICT:
            found.append(
                f"No verdict on the groups of {name}: with so few blocks or documents to shuffle, "
                f"the p-value cannot fall below {floor_of(test):.2g}."
            )
        elif decision is Decision.PASSES:
            found.append(
                f"No sign that the groups of {name} use the topics' terms differently "
                f"(p = {float(test['p_value']):.2g})."
            )
    if groups.keys() >= {"exposures", "misfit"}:
        flagged = misfit_table(groups, "doc", alpha).dropna(subset="z")["flagged"]
        found.append(
            f"The topics fail to explain {flagged.sum():,} of {len(flagged):,} documents, not "
            'counting those that are only a little off; nc.misfit(idata, by="doc") tests each.'
        )
        found += exposure_findings(groups["exposures"])
    if "predictive" in groups:
        floor, p_values = floor_of(groups["predictive"]), groups["predictive"]["p_value"]
        decisions = p_values.to_series().map(lambda p: decide(p, floor, alpha))
        failed = decisions.index[decisions == Decision.REJECTED]
        found.append(
            f"No verdict from the predictive checks: their p-values are withheld, or cannot fall "
            f"below {floor:.2g}."
            if (decisions == Decision.NO_VERDICT).all()
            else f"Posterior predictive checks that fail: {', '.join(failed) or 'none'}. Their "
            "p-values are conservative, because the posterior has seen the data."
        )
    return [sentence for sentence in found if sentence] + mimno_blei_findings(groups)


def _cautions(groups: Groups) -> list[str]:
    cautions = left_out_notes(groups)
    if "fit" in groups:
        attrs = groups["fit"].attrs
        record = json.loads(attrs["record"])
        if "polished_by" in record and "supplied_fit" not in groups:
            step = "replaced by a better optimum" if record["replaced_by_search"] else "polished"
            gain = f"its deviance fell by {record['polished_by']:,.1f}"
            if np.isinf(record["polished_by"]):
                gain = "it gave some counts a rate of 0"
            cautions.append(
                f"The supplied fit was {step} before the test: {gain}, and "
                f"{record['topic_shift']:.1%} of its topics' mass moved."
            )
        if "confounding" in record:
            cautions.append(record["confounding"])
        if not attrs["converged"]:
            cautions.append("The fit did not converge, which can make a true model look wrong.")
    if "bootstrap" in groups:
        attrs = groups["bootstrap"].attrs
        if attrs["n_unconverged"] or attrs["n_retried"]:
            cautions.append(
                f"Of {attrs['n_refits']:,} refits, {attrs['n_retried']:,} were retried and "
                f"{attrs['n_unconverged']:,} did not converge."
            )
        if attrs["method"] == "seto2017":
            cautions.append(
                "The published algorithm rejects too many true models, above all sparse ones."
            )
    return cautions + chain_cautions(groups)


def _table(groups: Groups) -> pd.DataFrame:
    columns = ["observed", "null_mean", "z", "p_value", "floor", "note"]
    parts = {}
    if "bootstrap" in groups:
        test = groups["bootstrap"]
        table = test[["z", "p_value", "withheld"]].to_pandas()
        full, *reduced = nulls_of(test)
        is_corrected = test.attrs["method"] == "bias_corrected"
        parts["bootstrap"] = table.assign(
            observed=full.observed,
            null_mean=full.mean if is_corrected else full.outer.mean(axis=1),
            floor=floor_of(test),
            note=table["withheld"],
        )
        if reduced:  # the p-value is of both nulls, and each has a row to show how it came about
            ks = test.attrs["k"], int(test["supported_topics"])
            parts["bootstrap"][["observed", "null_mean"]] = np.nan
            for k, null in zip(ks, (full, *reduced), strict=True):
                rows = {"observed": null.observed, "null_mean": null.mean, "z": null.z, "note": ""}
                rows |= {"p_value": np.nan, "floor": np.nan}
                parts[f"with k = {k}"] = pd.DataFrame(rows, table.index)[:1]
    if "predictive" in groups:
        test = groups["predictive"].rename(replicated="null_mean", withheld="note")
        table = test.mean("replicate", skipna=False).to_pandas()
        parts["predictive"] = table.assign(floor=floor_of(test), note=test["note"])
    if "group_test" in groups:
        test = groups["group_test"]
        values = (float(test[name]) for name in ("z", "p_value", "smallest_p_value"))
        row = (np.nan, np.nan, *values, "")
        parts["groups"] = pd.DataFrame([row], [test.attrs["grouping"]], columns)
    if not parts:
        return pd.DataFrame(columns=[*columns[:4], "p", "note"])
    table = pd.concat(
        {name: part[columns] for name, part in parts.items()}, names=["check", "statistic"]
    )
    texts = map(p_text, table["p_value"], table.pop("floor"), strict=True)
    table.insert(4, "p", [text.removeprefix("p ").removeprefix("= ") for text in texts])
    table["p"] = table["p"].where(table["p_value"].notna(), np.where(table["note"], "withheld", ""))
    return table
