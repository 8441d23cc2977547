"""`summary`: the verdict in words, over a table."""

import textwrap

from ..results.inference_data import InferenceData
from .verdict import Verdict, verdict

_WIDTH = 96


class Summary(str):
    """Text that a notebook shows as text, not as a quoted string."""

    def __repr__(self) -> str:
        return str(self)


def summary(idata: InferenceData, *, alpha: float | None = None) -> str:
    """Say whether the model fits, how large any misfit is, what causes it, and what to try.

    Parameters
    ----------
    idata : InferenceData
        From `check`, `bootstrap` or any other check, in memory or reloaded.
    alpha : float, optional
        The level of the verdict. The default is the one that the check was given.

    Returns
    -------
    str

    Examples
    --------
    >>> print(nc.summary(idata))  # doctest: +ELLIPSIS
    Poisson NMF, k = 2
    ...The model is rejected: the counts vary more than it allows...
    """
    found = verdict(idata, alpha)
    first = "Likely cause" if found.rejected else "But"
    blocks = [
        _wrap(found.supplied),
        _wrap(found.model, found.data),
        _wrap(found.headline, found.error_bars, found.size, found.worst),
        _wrap(found.topics, found.replication),
        *(
            _wrap(f"{'Also' if i else first}: {cause['name']}. {cause['evidence']}")
            + f"\n  {'Try' if cause['is_tried'] else 'Next'}: {cause['next_step']}"
            for i, cause in enumerate(found.causes)
        ),
        _wrap("Conclusion: " + " ".join(found.conclusion)) if found.conclusion else "",
        _table(found),
        _wrap(*found.findings),
        _wrap(*(f"Note: {caution}" for caution in found.cautions)),
    ]
    return Summary("\n\n".join(block for block in blocks if block))


def _wrap(*sentences: str) -> str:
    return "\n".join(textwrap.fill(s, _WIDTH, subsequent_indent="  ") for s in sentences if s)


def _table(found: Verdict) -> str:
    if found.table.empty:
        return ""
    shown = found.table[["observed", "null_mean", "z", "p"]].rename(
        columns={"null_mean": "expected"}
    )
    number = "{:,.4g}".format
    text = shown.to_string(
        formatters=[number, number, "{:+.1f}".format, str], na_rep="", index_names=False
    )
    notes = found.table["note"][found.table["note"] != ""]
    lines = [line.rstrip() for line in text.splitlines()]
    reasons = _wrap(
        *(
            f"The {check} p-value of {name} is withheld: {note}."
            for (check, name), note in notes.items()
        )
    )
    return "\n".join([*lines, reasons]).rstrip()
