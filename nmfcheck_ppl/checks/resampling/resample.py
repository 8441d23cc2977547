"""`resample`: error bars and replication from halves of the documents, as InferenceData."""

import json
import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...families.family import Family
from ...fits.distinctive import Profiles, term_variances, topic_tokens
from ...fits.fit import Fit
from ...fits.fitted_topics import FittedTopics
from ...models.choice import ModelChoice
from ...parameters.priors import Prior
from ...results.inference_data import (
    Groups,
    InferenceData,
    groups_of,
    require_same_model,
    with_groups,
)
from ...results.left_out import Lacking
from ...results.netcdf import attributes, data_groups, storable
from ...runtime.checkpoint import Checkpoint, fingerprint
from ...runtime.spelling import option
from ...runtime.tasks import n_workers
from .halves import Splitter
from .quality import coherence, exclusivity
from .replication import replication
from .shares import unbiased_shares
from .sharpening import MOST_BIAS, sharpening
from .tally import N_SPLITS, N_TOP, Reference, Tally, run_splits

_FEWEST_UNITS = 4


def resample(
    X: Any,
    k: int | None = None,
    *,
    fit: Fit | None = None,
    family: str | Family | None = None,
    prior: Prior | None = None,
    fixed_factors: Any = None,
    adjust_for: Any = None,
    block: Any = None,
    idata: InferenceData | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> InferenceData:
    """Fit random halves of the documents, to learn which conclusions would hold in a new sample.

    This assumes nothing about the noise, so it also serves a model that is rejected. `check` runs
    it. Read the result with `topics`, `topic_terms` and `topic_effects`.

    Parameters
    ----------
    X : documents x terms matrix
    k, family, prior, fixed_factors, adjust_for
        The model, as for `fit`.
    fit : Fit, optional
        A fit of `X`, in place of `k`. One made elsewhere is described as it is.
    block : metadata column or labels, optional
        Clusters of documents, such as speeches or donors. Each goes whole into one half.
    idata : InferenceData, optional
        Return a copy of this with the new groups added. Its fit is used, unless `fit` is given.
    executor, checkpoint
        As for `bootstrap`.
    seed : int, optional
    progress : bool

    Returns
    -------
    InferenceData
        With the groups ``resampled``, whose chains are the two halves and whose draws are the
        splits; ``stability``, from which the tables are made; ``fit``, ``documents`` and ``terms``.

    Examples
    --------
    >>> nc.resample(X, 2, block="speech", seed=0)["resampled"]["share"].dims
    ('chain', 'draw', 'topic')
    """
    n_workers(executor)
    saved = Checkpoint(checkpoint)
    seed = saved.seed(seed)
    saved.claim(function="resample", seed=seed)
    earlier = {} if idata is None else groups_of(idata)
    is_reused = fit is None and "nmfcheck_format" in earlier.get("fit", xr.Dataset()).attrs
    if is_reused:
        fit = Fit.from_dataset(earlier["fit"])
    choice = ModelChoice(k, fit, family, prior, fixed_factors, adjust_for=adjust_for)
    counts = choice.counts(X)
    blocks = None if block is None else counts.grouping(block)
    model = choice.fitted(counts, seed, progress)
    saved.claim(data=model.data.fingerprint)
    model = model.resumed(saved)
    groups = model.groups() | data_groups(counts)
    if not is_reused or "data" in json.loads(earlier["fit"].attrs["record"]):
        require_same_model(idata, groups["fit"])
    described = model.topics.described
    if is_reused:  # the result keeps its own fits, which its other groups are about
        groups = data_groups(counts)
        described = Fit.from_dataset(earlier.get("supplied_fit", earlier["fit"]))
    groups |= resampling_groups(model.topics, described, blocks, executor, saved, seed, progress)
    return with_groups(idata, groups)


def resampling_groups(
    topics: FittedTopics,
    described: Fit,
    blocks: pd.Series | None,
    executor: Any,
    checkpoint: Checkpoint,
    seed: int,
    progress: bool,
) -> Groups:
    """The halves start from the best topics, and are measured against the `described` ones."""
    data, own = topics.data, topics.estimates
    estimates = FittedTopics.of(data.counts, described).estimates
    units = _units(topics, blocks)
    checkpoint = checkpoint.part(f"resample {fingerprint(units, estimates.factors)}")
    splitter = Splitter(topics.estimator(), data.batch, own, units, seed)
    optimum, is_supplied = Profiles.of(own), estimates.fingerprint != own.fingerprint
    profiles = Profiles.of(estimates)
    tokens = np.maximum(topic_tokens(own, topics.fit.family).sum() * profiles.shares, 1)
    reference = Reference(profiles, tokens, term_variances(optimum.overall, topics.fit.family))
    tally = run_splits(splitter, reference, executor, checkpoint, progress)

    shares = unbiased_shares(data.batch, estimates, topics.fit.family)
    kept = tally["document_shares"]
    sides = np.column_stack([splitter.sides(split) for split in range(len(kept))])
    by_doc = {
        "block": (("doc",), units, -1),
        "document_share": (("doc", "topic"), shares, np.nan),
        "half": (("doc", "split"), sides.astype(np.int8), -1),
        "half_document_share": (("doc", "split", "topic"), kept.swapaxes(0, 1), np.nan),
    }
    variables = _topic_variables(topics, reference, tally) | {
        name: (dims, data.frame.restore(values, 0, fill))
        for name, (dims, values, fill) in by_doc.items()
    }
    moves = np.zeros((described.k, described.k))
    if tally["thinned"].any() and not is_supplied:  # the bias is that of our own way of fitting
        moves = sharpening(reference.profiles, tally["thinned"])
    variables["sharpening"] = ("topic", "moved_topic"), moves
    unbiased = optimum.shares + MOST_BIAS * moves @ optimum.shares
    variables["unbiased_share"] = "topic", unbiased.clip(0, 1)
    labels = {"doc": data.counts.docs, "term": data.counts.terms, "topic": described.labels[2]}
    coords = {name: storable(values) for name, values in labels.items()}
    attrs = attributes(
        seed=seed,
        block=None if blocks is None else blocks.name,
        n_blocks=int(units.max()) + 1,
        n_splits=N_SPLITS,
        n_fixed=topics.fit.n_fixed,
        is_supplied=is_supplied,
    )
    return {
        "resampled": _draws(tally, reference, data.labels[1], coords["topic"]).assign_attrs(attrs),
        "stability": xr.Dataset(variables, coords, attrs),
    }


def _draws(tally: Tally, reference: Reference, terms: pd.Index, topics: np.ndarray) -> xr.Dataset:
    """A chain is one side of the splits, and a draw is one split."""
    top = zip(topics, reference.profiles.top_terms(N_TOP).T, strict=True)
    names = [f"{topic}: {term}" for topic, own in top for term in terms[own]]
    probabilities = tally["top"].mT.reshape(2, N_SPLITS, -1)
    return xr.Dataset(
        {
            "share": (("chain", "draw", "topic"), tally["shares"]),
            "probability": (("chain", "draw", "top_term"), probabilities),
        },
        {"chain": [0, 1], "draw": range(N_SPLITS), "topic": topics, "top_term": storable(names)},
    )


def _units(topics: FittedTopics, blocks: pd.Series | None) -> np.ndarray:
    """What goes whole into one half, for each document that is not empty."""
    kept = topics.data.frame.docs
    units = np.arange(kept.sum()) if blocks is None else pd.factorize(blocks[kept])[0]
    if units.max() + 1 < _FEWEST_UNITS:
        kind = "documents" if blocks is None else f"different values of {option('block')}"
        raise Lacking(f"Halves need at least {_FEWEST_UNITS} {kind}, not {units.max() + 1}.")
    return units


def _topic_variables(topics: FittedTopics, reference: Reference, tally: Tally) -> dict[str, Any]:
    profiles, tokens, n_fixed = reference.profiles, reference.tokens, topics.fit.n_fixed
    contrasts = profiles.contrasts(reference.variances)
    found = replication(contrasts, tally["searched"], tally["shuffled"], n_fixed)
    root_errors = np.sqrt(tally["root_squares"] / (2 * N_SPLITS))
    if topics.fit.family.support == "counts":
        # A term that no half gives to a topic is no surer than a Poisson count of 0.
        root_errors[:, n_fixed:] = root_errors[:, n_fixed:].clip(0.5 / np.sqrt(tokens[n_fixed:]))
    by_term = {
        "probability": profiles.probabilities,
        "root_probability_error": root_errors,
        "log2_fold": profiles.log2_folds(tokens),
        "log2_fold_error": np.sqrt(tally["fold_squares"] / (2 * N_SPLITS)),
    }
    by_topic = {
        "share": profiles.shares,
        "agreement": found.agreement,
        "splits": found.splits,
        "coherence": coherence(topics.data.batch.view(), profiles),
        "exclusivity": exclusivity(profiles),
    }
    restore = topics.data.frame.restore
    return {
        **{name: (("term", "topic"), restore(values, 1)) for name, values in by_term.items()},
        **{name: ("topic", values) for name, values in by_topic.items()},
        "chance_agreement": found.chance,
        "error_ratio": _error_ratio(topics, tally),
    }


def _error_ratio(topics: FittedTopics, tally: Tally) -> float:
    """How much more the data's halves differ than the model's own, for a typical top term."""
    top = Profiles.of(topics.estimates).top_terms(N_TOP)
    real, true = (
        np.take_along_axis(tally[name], top, axis=0)[:, topics.fit.n_fixed :]
        for name in ("refitted_gaps", "true_gaps")
    )
    return float(np.sqrt(np.median(real[true > 0] / true[true > 0]))) if true.any() else np.nan
