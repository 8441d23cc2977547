"""The statistics by name, and those that users add."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..fits.prediction import Prediction
from .dispersion import DISPERSION
from .divergence import DEVIANCE, KL
from .features import BURSTINESS, LARGEST_COUNT, ZEROS
from .leftover import LEFTOVER
from .shape import LOWER_TAIL, VARIANCE_TREND
from .statistic import Statistic

UserFunction = Callable[[sparse.csr_array, Any], float]
Choices = str | UserFunction | Iterable[str | UserFunction] | Mapping[str, Any] | None
Present = Callable[[Any, int], tuple[sparse.csr_array, Any]]  # one member, as users see it

_GENERAL = {s.name: s for s in (DISPERSION, KL, DEVIANCE, ZEROS, LARGEST_COUNT, BURSTINESS)}
STATISTICS = _GENERAL | {s.name: s for s in (LOWER_TAIL, LEFTOVER, VARIANCE_TREND)}


def choose_statistics(
    defaults: Iterable[Statistic], choices: Choices, present: Present
) -> list[Statistic]:
    """The defaults, then the user's choices: built-in names, functions, or either by name."""
    chosen = {statistic.name: statistic for statistic in defaults}
    if choices is None or isinstance(choices, str) or callable(choices):
        choices = [choices] if choices is not None else []
    named = choices.items() if isinstance(choices, Mapping) else ((_name(c), c) for c in choices)
    for name, choice in named:
        if not callable(choice) and choice not in _GENERAL:
            raise ValueError(f"Unknown statistic {choice!r}. Choose from {list(_GENERAL)}.")
        if name != choice and (name in chosen or name in _GENERAL):
            raise ValueError(f"Two statistics are named {name!r}. Name them apart, with a dict.")
        if callable(choice):
            chosen[name] = Statistic(name, partial(_of_each_member, name, choice, present))
        else:
            chosen[name] = replace(_GENERAL[choice], name=name)
    return list(chosen.values())


def _of_each_member(
    name: str, function: UserFunction, present: Present, prediction: Prediction
) -> np.ndarray:
    values = [function(*present(prediction, i)) for i in range(len(prediction.counts))]
    for value in values:
        if np.ndim(value) or not np.isfinite(value):
            raise ValueError(
                f"The statistic {name!r} must return one finite number, not {value!r}."
            )
    return np.array(values, float)


def _name(choice: Any) -> str:
    return choice if isinstance(choice, str) else getattr(choice, "__name__", "custom").strip("<>")
