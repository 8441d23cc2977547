"""Statistics of counts and a fit, written once for the bootstrap and the predictive checks.

Each maps a batch to one value for each member.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..fitting.fitted import Evidence
from .excess import excess_of

Statistic = Callable[[Any], np.ndarray]
UserFunction = Callable[[sparse.csr_array, Any], float]
Choice = str | UserFunction
Choices = Choice | Iterable[Choice] | Mapping[str, UserFunction] | None


def dispersion(fitted: Evidence) -> np.ndarray:
    """A weighted score test for variance beyond the model's (after Dean and Lawless 1989)."""
    return excess_of(fitted)[0].total().score


def deviance(fitted: Evidence) -> np.ndarray:
    return fitted.deviances.sum(axis=1)


def kl(fitted: Evidence) -> np.ndarray:
    """The statistic of Seto et al. (2017): the divergence over sqrt(documents x terms)."""
    _, n_docs, n_terms = fitted.counts.shape
    return deviance(fitted) / 2 / np.sqrt(n_docs * n_terms)


def zeros(fitted: Evidence) -> np.ndarray:
    """The share of cells that are zero."""
    _, n_docs, n_terms = fitted.counts.shape
    return 1 - fitted.counts.row_nonzeros.sum(axis=1) / (n_docs * n_terms)


def largest_count(fitted: Evidence) -> np.ndarray:
    counts = fitted.counts
    return np.array([counts[i].values.max(initial=0) for i in range(len(counts))], float)


def burstiness(fitted: Evidence) -> np.ndarray:
    """The mean over terms of log(total / documents that hold it); 0 if no word ever repeats."""
    counts = fitted.counts
    n_holders = counts.column_nonzeros
    repeats = np.where(n_holders > 0, np.abs(counts.column_totals) / np.maximum(n_holders, 1), 1)
    return np.log(repeats).mean(axis=1)


BUILT_IN: dict[str, Statistic] = {
    f.__name__: f for f in (dispersion, kl, deviance, zeros, largest_count, burstiness)
}


@dataclass(frozen=True)
class UserStatistic:
    """Calls ``function(counts, fit)`` on each member, as `present` shows it to users."""

    name: str
    function: UserFunction
    present: Callable[[Any, int], tuple[sparse.csr_array, Any]]

    def __call__(self, fitted: Evidence) -> np.ndarray:
        values = [self.function(*self.present(fitted, i)) for i in range(len(fitted.counts))]
        for value in values:
            if np.ndim(value) or not np.isfinite(value):
                raise ValueError(
                    f"The statistic {self.name!r} must return one finite number, not {value!r}."
                )
        return np.array(values, float)


def choose_statistics(
    defaults: Mapping[str, Statistic],
    choices: Choices,
    present: Callable[[Any, int], tuple[Any, Any]],
) -> dict[str, Statistic]:
    """The defaults, then the user's choices: built-in names, functions, or functions by name."""
    chosen = dict(defaults)
    if choices is None:
        return chosen
    if isinstance(choices, str) or callable(choices):
        choices = [choices]
    named = choices.items() if isinstance(choices, Mapping) else ((_name(c), c) for c in choices)
    for name, choice in named:
        if not callable(choice):
            if choice not in BUILT_IN:
                raise ValueError(f"Unknown statistic {choice!r}. Choose from {list(BUILT_IN)}.")
            if name != choice and (name in chosen or name in BUILT_IN):
                raise ValueError(
                    f"Two statistics are named {name!r}. Give {choice!r} another name."
                )
            chosen[name] = BUILT_IN[choice]
        elif name in chosen or name in BUILT_IN:
            raise ValueError(f"Two statistics are named {name!r}. Name them with a dict.")
        else:
            chosen[name] = UserStatistic(name, choice, present)
    return chosen


def _name(choice: Any) -> str:
    return choice if isinstance(choice, str) else getattr(choice, "__name__", "custom").strip("<>")
