"""How a fit prints, in a terminal and in a notebook."""

import html
import textwrap
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from .fit import Fit

_MAX_TOPICS = 20  # so that a fit prints on one screen


def topic_table(fit: "Fit", n_terms: int = 8) -> pd.DataFrame:
    """Each topic's share of the expected counts, and its top terms."""
    masses = fit.estimates().topic_sizes
    terms = [", ".join(map(str, column)) for _, column in fit.top_terms(n_terms).items()]
    return pd.DataFrame({"share": masses / masses.sum(), "top terms": terms}, index=fit.labels[2])


def as_text(fit: "Fit") -> str:
    table = topic_table(fit)
    width = max(len(str(topic)) for topic in table.index)
    lines = [
        f"  {topic!s:>{width}} {share:6.1%}  {textwrap.shorten(terms, 80, placeholder=' ...')}"
        for topic, (share, terms) in table.head(_MAX_TOPICS).iterrows()
    ]
    more = [f"  ... and {fit.k - _MAX_TOPICS} more topics"] * (fit.k > _MAX_TOPICS)
    return "\n".join([*_headline(fit), *lines, *more])


def as_html(fit: "Fit") -> str:
    table = topic_table(fit).to_html(formatters={"share": "{:.1%}".format}, max_rows=_MAX_TOPICS)
    return f"<p>{'<br>'.join(map(html.escape, _headline(fit)))}</p>{table}"


def _headline(fit: "Fit") -> list[str]:
    docs, terms, _ = fit.labels
    fixed = f" ({fit.n_fixed} fixed)" if fit.n_fixed else ""
    facts = ["made elsewhere; it has seen no data"]
    if fit.deviance is not None:
        status = "converged" if fit.converged else "NOT converged"
        method = "MAP" if fit.prior else "minimum divergence"
        facts = [method, f"deviance {fit.deviance:,.8g}", status]
    if fit.dispersion is not None:
        facts.append(
            f"{'median ' * fit.dispersion.ndim}dispersion {float(fit.dispersion.median()):.3g}"
        )
    return [
        f"Fit: {fit.family}, k = {fit.k}{fixed}, {len(docs):,} documents x {len(terms):,} terms",
        ", ".join(facts),
    ]
