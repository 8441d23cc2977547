"""Checks of plain arguments, with errors that name them."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from .spelling import option


def whole_number(value: Any, name: str, lowest: int, highest: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < lowest:
        raise ValueError(
            f"{option(name)} must be a whole number of at least {lowest}, not {value!r}."
        )
    if highest is not None and int(value) > highest:
        raise ValueError(f"{option(name)} is {value:,}; the limit is {highest:,}.")
    return int(value)


def proportion(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{option(name)} must be a number between 0 and 1, not {value!r}.")
    return float(value)


def one_of(value: Any, name: str, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{option(name)} must be one of {list(choices)}, not {value!r}.")
