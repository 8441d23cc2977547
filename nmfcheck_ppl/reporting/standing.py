"""Which conclusions stand, in sentences: a supplied fit's, the topics' and the error bars'."""

import json

import numpy as np
import pandas as pd

from ..checks.resampling.descriptions import RIGHT_SIZE, replication_table
from ..data.labels import show
from ..results.inference_data import Groups

_SURVIVES = 0.7  # a cosine between contrasts: the two topics share half of what sets them apart
_CLEAR_MARGIN = 0.1  # of an agreement over chance
_MOST_NAMED = 12
_HALVES = "independent halves of the documents"


def supplied_fit(groups: Groups) -> str:
    """How far the user's fit is from the best, and which of its topics are found again."""
    if "supplied_fit" not in groups:
        return ""
    given = groups["supplied_fit"]
    record, labels = json.loads(given.attrs["record"]), given.indexes["topic"]
    gap, explained = record["deviance_above_best"], record["explained"]
    distance = f"is not at the optimum: its deviance is {gap:,.0f} above that of the best fit found"
    if np.isinf(gap):
        distance = "is not at the optimum: it gives some of the counts a rate of 0"
    elif record["is_at_optimum"]:
        distance = f"is at the optimum: its deviance is within {abs(gap):,.1f} of the best found"
    elif explained <= 0:
        distance += ", which is worse than no topics at all"
    elif explained < 1:
        distance += f", and it explains {min(explained, 0.99):.0%} of what that one does"
    survives, where = pd.Series(record["topic_cosines"], labels) >= _SURVIVES, "the best fit"
    if "stability" in groups:
        table = replication_table(groups["stability"])
        survives, where = table["replicates"] | table["agreement"].isna(), _HALVES
    if survives.all() or len(labels) == 1:
        fate = "all its topics survive"
    elif survives.any():
        kept = name_topics(labels[survives], "survives", "survive")
        fate = f"its {kept}, and {name_topics(labels[~survives], 'does', 'do')} not"
    else:
        fate = "none of its topics survives"
    return (
        f"Your fit {distance}. In {where}, {fate}. The verdict is on the model at its best fit, "
        "and the topics described are your own."
    )


def replicating(groups: Groups) -> str:
    if "stability" not in groups:
        return ""
    found = groups["stability"]
    table = replication_table(found).dropna(subset="agreement")
    if table.empty:
        return ""
    real, free = table[table["replicates"]], "free " * bool(found.attrs["n_fixed"])
    halves = _HALVES
    if "block" in found.attrs:
        halves += f", split by {show(found.attrs['block'])}"
    if real.empty:
        return f"No {free}topic replicates in {halves}."
    span = " to ".join(dict.fromkeys(f"{x:.2f}" for x in real["agreement"].agg(["min", "max"])))
    which = name_topics(real.index, "replicates", "replicate")
    which = f"every {free}topic replicates" if len(real) == len(table) else which
    chance, pieces = float(found["chance_agreement"]), table["note"][table["splits"].notna()]
    sentences = [f"{which} in {halves} (agreement {span}; shuffled tokens reach {chance:.2f})."]
    if len(weak := real.index[real["agreement"] < chance + _CLEAR_MARGIN]):
        sentences.append(f"{name_topics(weak, 'does', 'do')} so only weakly.")
    sentences += [f"topic {label} {note}." for label, note in pieces.head(_MOST_NAMED).items()]
    if len(lost := table.index[~table["replicates"] & table["splits"].isna()]):
        sentences.append(f"{name_topics(lost, 'is', 'are')} not found again.")
    return " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)


def error_bars(groups: Groups) -> str:
    """The size of the misfit, in a way that means the same under every family."""
    ratio = float(groups["stability"]["error_ratio"]) if "stability" in groups else np.nan
    if not ratio > 0 or "mode" in groups:  # the halves of a user's model are fitted by ours
        return ""
    if ratio > RIGHT_SIZE[1]:
        return f"The model's own error bars are {ratio:,.1f} times too narrow."
    if ratio < RIGHT_SIZE[0]:
        return f"The model's own error bars are {1 / ratio:,.1f} times too wide."
    return (
        f"The model's own error bars are about right: the real ones are {ratio:.2f} times as wide."
    )


def name_topics(labels: pd.Index, singular: str = "", plural: str = "") -> str:
    """As in "topics 0, 1 and 4 survive"."""
    names = [str(label) for label in labels[:_MOST_NAMED]]
    if len(labels) > _MOST_NAMED:
        names.append(f"{len(labels) - _MOST_NAMED} more")
    if len(names) == 1:
        return f"topic {names[0]} {singular}".rstrip()
    return f"topics {', '.join(names[:-1])} and {names[-1]} {plural}".rstrip()
