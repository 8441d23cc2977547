"""`report`: a result as one HTML page that needs no other file."""

import json
import os
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from ..checks.decision import Decision, decision_of
from ..checks.misfit import misfit
from ..checks.resampling.descriptions import topics
from ..fits.fit import described_fit, topics_in_use
from ..plots.axes import number
from ..results.inference_data import Groups, InferenceData, groups_of
from ..results.netcdf import metadata_of
from ..runtime.files import atomic_path
from .exports import exposure_table, joined_lists
from .figures import check_plots, images, topic_plots
from .verdict import has_no_topics, level_of, verdict

_N_WORST, _MOST_EXPOSURES = 10, 500
_MOST_GROUPS, _MOST_GROUPINGS = 30, 3
_SETTINGS = {  # by group: the attributes that say how it was made
    "bootstrap": ("method", "alpha", "seed", "n_refits", "n_retried", "n_unconverged"),
    "stability": ("n_splits", "block", "n_blocks"),
    "group_test": ("grouping", "block", "n_shuffles"),
    "posterior": ("sampler", "warmup", "thin", "max_r_hat", "min_ess"),
}


def report(
    idata: InferenceData, path: str | os.PathLike[str], *, alpha: float | None = None
) -> None:
    """Write a result as one self-contained HTML page.

    The verdict, its size and the topics that stand come first. Then come where the misfit is,
    what to try, the checks' plots, and how it was run. The page has no scripts and makes no
    requests.

    Parameters
    ----------
    idata : InferenceData
        From `check` or any other check, in memory or reloaded. What it lacks is left out.
    path : str or path
        A file there is replaced, but only by a whole page.
    alpha : float, optional
        As for `summary`.

    Examples
    --------
    >>> nc.report(idata, "report.html")
    """
    groups = groups_of(idata)
    found, alpha = verdict(idata, alpha), level_of(groups, alpha)
    groupings = _groupings(groups)
    places = ["term", "doc", *groupings] if "misfit" in groups else []
    with atomic_path(path) as scratch:
        page = _template().render(
            verdict=found,
            alpha=alpha,
            has_no_topics=has_no_topics(groups.get("bootstrap", xr.Dataset())),
            places=[misfit(idata, by, alpha=alpha).dropna(subset="share") for by in places],
            n_worst=_N_WORST,
            differences=_differences(groups, alpha),
            topics=_topics(idata, alpha),
            exposures=exposure_table(idata) if "present" in groups.get("exposures", ()) else None,
            most_exposures=_MOST_EXPOSURES,
            topic_figures=images(topic_plots(idata, groupings, alpha)),
            figures=images(check_plots(idata, alpha)),
            settings=_settings(groups),
        )
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["shown"] = _shown
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def _shown(value: Any, spec: str = "") -> str:
    if pd.isna(value):
        return ""
    return number(value) if isinstance(value, float) and not spec else format(value, spec)


def _topics(idata: InferenceData, alpha: float) -> pd.DataFrame | None:
    """With intervals if the result was resampled, and then those that stand come first."""
    groups = groups_of(idata)
    if "stability" in groups:
        table = joined_lists(topics(idata, alpha=alpha))
        return table[table["share"] > 0].sort_values("replicates", ascending=False, kind="stable")
    if "fit" in groups:
        return topics_in_use(described_fit(idata), 10).rename(columns={"top terms": "terms"})
    return None


def _groupings(groups: Groups) -> list[pd.Series]:
    """The metadata column that was tested, and others that split the documents into few groups."""
    if "documents" not in groups:
        return []
    metadata = metadata_of(groups["documents"]).dropna(axis="columns")
    tested = groups["group_test"].attrs["grouping"] if "group_test" in groups else None
    most = min(_MOST_GROUPS, len(metadata) // 2)
    names = [n for n, column in metadata.items() if n == tested or 2 <= column.nunique() <= most]
    return [metadata[n] for n in sorted(names, key=lambda n: n != tested)[:_MOST_GROUPINGS]]


def _differences(groups: Groups, alpha: float) -> pd.DataFrame:
    """The terms that some group uses more than the topics allow."""
    if "group_test" not in groups or decision_of(groups["group_test"], alpha) != Decision.REJECTED:
        return pd.DataFrame()
    table = groups["group_test"].to_dataframe()
    return table[table["term_p_value"] <= alpha].head(_N_WORST)


def _settings(groups: Groups) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    if "fit" in groups:
        attrs = groups["fit"].attrs
        record = json.loads(attrs["record"])
        settings["fit"] = {
            **_known(attrs, ("family", "prior", "deviance")),
            **_known(record, ("seed", "n_starts", "tol")),
        }
    for name in [name for name in _SETTINGS if name in groups]:
        settings[name] = _sizes(groups[name]) | _known(groups[name].attrs, _SETTINGS[name])
    versions = next(g.attrs["versions"] for g in groups.values() if "versions" in g.attrs)
    return settings | {"versions": dict(entry.split(" ") for entry in versions.split(", "))}


def _known(values: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}


def _sizes(dataset: xr.Dataset) -> dict[str, int]:
    names = {"outer_draw": "n_outer", "inner_draw": "n_inner", "chain": "chains", "draw": "draws"}
    return {name: dataset.sizes[dim] for dim, name in names.items() if dim in dataset.sizes}
