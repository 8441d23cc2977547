"""Several bootstraps of one matrix, of which only the verdicts are kept."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..data.counts import Counts
from ..fitting.api import BACKENDS
from ..fitting.subject import Subject, prepare
from ..fitting.trimmed import Trimmed
from ..models.families import Family
from ..runtime.arguments import one_of, proportion
from .bootstrap import bootstrap
from .decision import decide, floor_of
from .examine import examine_subject
from .resuming import claim_topics
from .settings import Settings

_OF_SETTINGS = ("method", "n_outer", "n_inner", "alpha", "executor", "checkpoint")
_OF_MODEL = ("prior", "fixed_factors", "backend")
_OPTIONS = (*_OF_SETTINGS, *_OF_MODEL, "statistics", "tol")

Row = dict[str, Any]


@dataclass(frozen=True)
class Series:
    """They share the options of `bootstrap`, and one checkpoint."""

    settings: Settings
    options: dict[str, Any]

    @classmethod
    def checked(
        cls, name: str, counts: Counts, options: dict[str, Any], seed: int | None, progress: bool
    ) -> Self:
        """Refuses bad options before any work. `name` is the public function's."""
        if unknown := [option for option in options if option not in _OPTIONS]:
            raise TypeError(f"{name}() has no option {unknown[0]!r}. It passes on {_OPTIONS}.")
        parameters = inspect.signature(bootstrap).parameters
        options = {option: parameters[option].default for option in _OPTIONS} | options
        one_of(options["backend"], "backend", BACKENDS)
        settings = Settings.checked(
            **{option: options[option] for option in _OF_SETTINGS},
            seed=seed, progress=progress, function=name,
        )  # fmt: skip
        if settings.checkpoint.path is not None:
            settings.checkpoint.claim(
                data=Trimmed.of(counts).fingerprint,
                tol=proportion(options["tol"], "tol"),
                prior=repr(options["prior"]),
            )
        return cls(settings, options)

    def prepare(self, counts: Counts, k: int, family: Family, seed: int) -> Subject:
        model = {option: self.options[option] for option in _OF_MODEL}
        return prepare(
            counts, k, family=family, seed=seed, progress=self.settings.progress, **model
        )

    def verdict(self, name: str, subject: Subject, seed: int) -> Row:
        """The test's first statistic, and its verdict. `name` sets it apart in the checkpoint."""
        part = self.settings.checkpoint.part(name)
        claim_topics(subject, part)
        if "result" not in part.settings:
            options = (self.options[option] for option in ("statistics", "tol", "backend"))
            settings = replace(self.settings, checkpoint=part, seed=seed)
            test = examine_subject(subject, settings, *options)["bootstrap"]
            first = test.isel(statistic=0)
            row = {name: first[name].item() for name in ("statistic", "z", "p_value", "effect")}
            topics = float(test.get("supported_topics", np.nan))
            part.finish(row | {"floor": floor_of(test), "supported_topics": topics})
        row = part.settings["result"]
        decision = decide(row["p_value"], row["floor"], self.settings.alpha)
        return row | {"verdict": decision.value}
