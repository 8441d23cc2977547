"""The `left_out` group: which steps could not run, and why. The finished ones are kept."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import xarray as xr

from .inference_data import Groups
from .netcdf import attributes


class Lacking(ValueError):
    """A check needs something that this model does not have. The message says what."""


@contextmanager
def optional_step(groups: Groups, name: str, *, only_if_lacking: bool = False) -> Iterator[None]:
    """Run a block that adds the group `name` to `groups`. If it fails, add its reason instead."""
    try:
        yield
    except Lacking if only_if_lacking else Exception as error:  # noqa: B030
        reasons = left_out(groups) | {name: reason_of(error)}
        groups["left_out"] = xr.Dataset(
            {"reason": ("step", np.array(list(reasons.values()), object))},
            {"step": np.array(list(reasons), object)},
            attributes(),
        )
        if not isinstance(error, Lacking):
            warnings.warn(_note(name, reasons[name]), stacklevel=4)


def left_out(groups: Mapping[str, xr.Dataset]) -> dict[str, str]:
    """The reasons by step. A step that has been run since then no longer counts."""
    reasons = groups["left_out"]["reason"].to_series() if "left_out" in groups else {}
    return {step: reason for step, reason in reasons.items() if step not in groups}


def left_out_notes(groups: Mapping[str, xr.Dataset]) -> list[str]:
    return [_note(step, reason) for step, reason in left_out(groups).items()]


def reason_of(error: Exception) -> str:
    """One line that netCDF can hold. A ValueError is written for users; others need their kind."""
    text = (
        str(error) if type(error) in (ValueError, Lacking) else f"{type(error).__name__}: {error}"
    )
    return " ".join("".join(c if c.isprintable() else " " for c in text).split()).rstrip(":")


def _note(step: str, reason: str) -> str:
    return f"The step {step!r} could not run, and is left out. {reason}"
