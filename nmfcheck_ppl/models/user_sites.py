"""What a user's sites mean: which are topics, and which of their axes are documents or terms."""

from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from ..data.counts import Counts
from ..families.family import Family
from ..families.negative_binomial import NegativeBinomial
from ..families.poisson import Multinomial, Poisson
from ..fits.prediction import FactorPrediction, MomentPrediction, Moments
from ..parameters.estimates import Estimates
from ..posterior.chains import Values, draw_coords
from ..results.left_out import Lacking
from ..results.netcdf import storable
from .user_laws import MULTINOMIAL_LAWS
from .user_program import Program

_NO_PRODUCT = (
    "It needs a mean that is the product of non-negative `loadings` and `factors`, with at most a "
    "multiplier for each document and each term."
)


def nearest_family(prediction: FactorPrediction | MomentPrediction, law: type) -> Family:
    """The package's family whose variance is most like the model's."""
    if isinstance(prediction, FactorPrediction):
        return prediction.family
    if issubclass(law, MULTINOMIAL_LAWS):
        return Multinomial()
    (moments,) = prediction.moments
    if np.allclose(moments.variance, moments.mean):
        return Poisson()
    dispersion = moments.dispersion
    if not np.median(dispersion) > 0:
        raise Lacking(f"It needs at least Poisson noise, and {law.__name__} has less.")
    by_term, by_doc = (np.allclose(dispersion, dispersion.mean(a, keepdims=True)) for a in (0, 1))
    return NegativeBinomial("shared" if by_term == by_doc else "term" if by_term else "doc")


def topics_at(prediction: FactorPrediction | MomentPrediction, family: Family) -> Estimates:
    """With each topic's factors summing to 1."""
    if isinstance(prediction, MomentPrediction):
        one = _from_sites(prediction.moments[0], family)
    elif (one := prediction.estimates).is_adjusted:
        raise Lacking(_NO_PRODUCT)
    masses = one.factors.sum(axis=1, keepdims=True)
    return one._replace(loadings=one.loadings * masses, factors=one.factors / masses)


def _from_sites(moments: Moments, family: Family) -> Estimates:
    """The sites `loadings` and `factors`, with any offsets of rows and columns folded in."""
    loadings, factors = _topic_sites(moments.sites, *moments.mean.shape)
    ratios = moments.mean / np.maximum(loadings @ factors.T, 1e-300)
    by_doc, by_term = ratios.mean(axis=1), ratios.mean(axis=0) / ratios.mean()
    if min(loadings.min(), factors.min()) < 0 or not np.allclose(ratios, np.outer(by_doc, by_term)):
        raise Lacking(_NO_PRODUCT)
    by, dispersion = family.dispersion_by, np.ones(1)
    if by:
        dispersion = np.median(moments.dispersion, {"term": 0, "doc": 1}.get(by))
        dispersion = np.maximum(dispersion, family.least_dispersion)
    return Estimates.of([loadings * by_doc[:, None]], [factors * by_term[:, None]], dispersion, by)


def site_group(
    program: Program, values: Values, counts: Counts, attrs: Values, draws: Any = None
) -> xr.Dataset:
    """Sites on the dimensions of their plates, with the counts' labels. `draws` has the chains."""
    coords = {} if draws is None else draw_coords(draws)
    leading, labels = tuple(coords), {"doc": counts.docs, "term": counts.terms}
    meanings = {program.site: ("doc", "term")}
    with suppress(Lacking):
        one = {name: value[(0,) * len(leading)] for name, value in values.items()}
        is_turned = _topic_sites(one, *counts.shape)[1].shape != one["factors"].shape
        meanings["loadings"] = "doc", "topic"
        meanings["factors"] = ("topic", "term") if is_turned else ("term", "topic")
    names: dict[str, Any] = dict(program.plates)
    for site, meaning in meanings.items():
        names[site] = [plate or axis for plate, axis in zip(names[site], meaning, strict=True)]
        labels |= {n: labels[a] for n, a in zip(names[site], meaning, strict=True) if a in labels}
    variables = {}
    for site, value in values.items():
        name = site.replace("/", ".")  # a slash, as in NumPyro's scopes, would mean a group
        dims = [
            (plate or f"{name}_dim_{i}").replace("/", ".") for i, plate in enumerate(names[site])
        ]
        variables[name] = (*leading, *dims), value
    group = xr.Dataset(variables, coords, attrs)
    fitting = {dim: own for dim, own in labels.items() if group.sizes.get(dim) == len(own)}
    return group.assign_coords({dim: storable(own) for dim, own in fitting.items()})


def _topic_sites(sites: Values, n_docs: int, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    loadings, factors = (np.asarray(sites.get(name, 0)) for name in ("loadings", "factors"))
    k = loadings.shape[-1] if loadings.ndim else 0
    if loadings.shape != (n_docs, k) or factors.shape not in ((n_terms, k), (k, n_terms)):
        raise Lacking(
            "It needs sites named `loadings` (documents x topics) and `factors` (terms x topics, "
            "or topics x terms)."
        )
    return loadings, factors if factors.shape == (n_terms, k) else factors.T
