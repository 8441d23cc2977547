"""From the arguments that describe a model to a fitted one. Only this knows the two kinds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from ..data.counts import Counts, as_counts
from ..families.family import Family
from ..fits.fit import Fit
from ..fits.fitted_topics import REFIT_TOL, prepare
from ..fits.fitting import BACKENDS, Backend, family_of
from ..parameters.priors import Prior
from ..runtime.arguments import one_of, proportion
from .catalogue_model import CatalogueModel
from .factor_model import FactorModel
from .model import Model
from .states import last_topics, read_vector


@dataclass(frozen=True)
class ModelChoice:
    k: int | None = None
    fit: Fit | None = None
    family: str | Family | None = None
    prior: Prior | None = None
    fixed_factors: Any = None
    model: Any = None
    model_kwargs: Mapping[str, Any] | None = None
    site: str = "counts"
    init: Mapping[str, Any] | None = None
    tol: float = REFIT_TOL
    backend: Backend = "auto"
    adjust_for: Any = None

    def __post_init__(self) -> None:
        proportion(self.tol, "tol")
        one_of(self.backend, "backend", BACKENDS)
        built_in = self.k, self.fit, self.family, self.prior, self.fixed_factors, self.adjust_for
        if self.model is None:
            if self.model_kwargs is not None or self.site != "counts" or self.init is not None:
                raise ValueError(
                    "model_kwargs, site and init belong to model=. To start from a Fit, use fit=."
                )
        elif any(argument is not None for argument in built_in) or self.backend == "numba":
            raise ValueError(
                "model= replaces k, fit, family, prior, fixed_factors, adjust_for and backend. "
                "Leave them out."
            )

    def counts(self, X: Any) -> Counts:
        return as_counts(X, support=family_of(self.family, self.fit).support)

    def require_sampler(self, sampler: str) -> None:
        if self.model is not None and sampler not in ("auto", "nuts"):
            raise ValueError("Your own model is sampled by NUTS, so leave out sampler.")

    def fitted(self, X: Any, seed: int, progress: bool) -> Model:
        counts = self.counts(X)
        if self.model is not None:
            from .user_model import fit_user_model  # NumPyro is slow to import

            return fit_user_model(
                counts, self._program(counts), self.init, self.tol, seed, progress
            )
        topics = prepare(
            counts, self.k, fit=self.fit, family=self.family, prior=self.prior,
            fixed_factors=self.fixed_factors, adjust_for=self.adjust_for, backend=self.backend,
            seed=seed, progress=progress,
        )  # fmt: skip
        return (CatalogueModel if topics.choice else FactorModel)(topics, self.tol, self.backend)

    def at_last_state(self, counts: Counts, states: xr.Dataset) -> Model:
        """The model whose posterior `states` are."""
        if self.model is None and "vector" not in states:
            return FactorModel(last_topics(counts, states))
        if self.model is None:
            raise ValueError("Pass the model= of this posterior. A result cannot hold a function.")
        from .user_model import UserModel, UserReplicator

        program = self._program(counts)
        if program.probe != states.attrs.get("model"):
            raise ValueError(
                "This posterior was sampled with another model, or other model_kwargs."
            )
        vector = read_vector(states, -1)
        return UserModel(counts, UserReplicator(program, vector, self.tol))

    def _program(self, counts: Counts) -> Any:
        from .user_checks import checked_program

        return checked_program(self.model, self.model_kwargs, self.site, counts.shape)
