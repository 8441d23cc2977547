"""Several bootstraps of one matrix, of which only the verdicts are kept."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..data.counts import Counts
from ..families.family import Family, as_family
from ..fits.fitting import AUTO, best_family
from ..models.choice import ModelChoice
from ..models.model import Model
from ..parameters.trimmed import Trimmed
from ..statistics.catalogue import Choices
from .bootstrap.procedure import bootstrap, examine
from .bootstrap.settings import Settings
from .decision import decide, floor_of

_OF_SETTINGS = ("method", "n_outer", "n_inner", "alpha", "executor", "checkpoint")
_OF_MODEL = ("prior", "fixed_factors", "adjust_for", "tol", "backend")
_OPTIONS = (*_OF_SETTINGS, *_OF_MODEL, "statistics")

Row = dict[str, Any]


@dataclass(frozen=True)
class Series:
    """They share the options of `bootstrap`, and one checkpoint."""

    settings: Settings
    choice: ModelChoice
    statistics: Choices

    @classmethod
    def checked(
        cls, name: str, counts: Counts, options: dict[str, Any], seed: int | None, progress: bool
    ) -> Self:
        """Refuses bad options before any work. `name` is the public function's."""
        if unknown := [option for option in options if option not in _OPTIONS]:
            raise TypeError(f"{name}() has no option {unknown[0]!r}. It passes on {_OPTIONS}.")
        parameters = inspect.signature(bootstrap).parameters
        options = {option: parameters[option].default for option in _OPTIONS} | options
        choice = ModelChoice(**{option: options[option] for option in _OF_MODEL})
        settings = Settings.checked(
            **{option: options[option] for option in _OF_SETTINGS},
            seed=seed, progress=progress, function=name,
        )  # fmt: skip
        data = Trimmed.of(counts).fingerprint
        settings.checkpoint.claim(data=data, tol=choice.tol, prior=repr(choice.prior))
        return cls(settings, choice, options["statistics"])

    def family(self, counts: Counts, k: int, asked: str | Family) -> Family:
        """One for the whole series, also if it was asked to be chosen."""
        if asked != AUTO:
            return as_family(asked)
        model = {"fixed_factors": self.choice.fixed_factors, "adjust_for": self.choice.adjust_for}
        return best_family(counts, k, seed=self.settings.seed, progress=False, **model)

    def fitted(self, counts: Counts, k: int, family: Family, seed: int) -> Model:
        return replace(self.choice, k=k, family=family).fitted(counts, seed, self.settings.progress)

    def verdict(self, name: str, model: Model, seed: int) -> Row:
        """The test's first statistic, and its verdict. `name` sets it apart in the checkpoint."""
        part = self.settings.checkpoint.part(name)
        part.claim(**model.topics.request)
        if "result" not in part.settings:
            settings = replace(self.settings, checkpoint=part, seed=seed)
            test = examine(model, settings, self.statistics, explain=False)[1]["bootstrap"]
            first = test.isel(statistic=0)
            row = {name: first[name].item() for name in ("statistic", "z", "p_value")}
            row |= {name: float(test.get(name, np.nan)) for name in ("effect", "supported_topics")}
            part.finish(row | {"floor": floor_of(test)})
        row = part.settings["result"]
        decision = decide(row["p_value"], row["floor"], self.settings.alpha)
        return row | {"verdict": decision.value}
