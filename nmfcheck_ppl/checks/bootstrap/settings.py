"""How to run the bootstrap, whatever the model."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...runtime.arguments import one_of, proportion, whole_number
from ...runtime.checkpoint import Checkpoint
from ...runtime.seeds import stream
from ...runtime.tasks import n_workers
from .pvalues import METHODS

Method = Literal["bias_corrected", "prepivot", "seto2017"]
_DEFAULT_SIZES = {"bias_corrected": (199, 1), "prepivot": (199, 49), "seto2017": (25, 25)}
MAX_REFITS = 10_000_000


@dataclass(frozen=True)
class Settings:
    method: str
    n_outer: int
    n_inner: int
    alpha: float
    executor: Any
    checkpoint: Checkpoint
    seed: int
    progress: bool

    @classmethod
    def checked(
        cls,
        method: str,
        n_outer: int | None,
        n_inner: int | None,
        alpha: float,
        executor: Any,
        checkpoint: str | os.PathLike[str] | None,
        seed: int | None,
        progress: bool,
        function: str = "bootstrap",
    ) -> Settings:
        one_of(method, "method", list(METHODS))
        default_outer, default_inner = _DEFAULT_SIZES[method]
        n_outer = whole_number(default_outer if n_outer is None else n_outer, "n_outer", 2)
        n_inner = whole_number(default_inner if n_inner is None else n_inner, "n_inner", 1)
        whole_number(n_outer * (1 + n_inner), "The number of refits", 1, MAX_REFITS)
        n_workers(executor)
        saved = Checkpoint(checkpoint)
        seed = saved.seed(seed)
        saved.claim(function=function, method=method, n_outer=n_outer, n_inner=n_inner, seed=seed)
        return cls(
            method, n_outer, n_inner, proportion(alpha, "alpha"), executor, saved, seed, progress
        )

    def part(self, name: str) -> Settings:
        """For a further bootstrap of this run: other replicates, and a part of the checkpoint."""
        seed = int(stream(self.seed, name).integers(2**32))
        return replace(self, checkpoint=self.checkpoint.part(name), seed=seed)
