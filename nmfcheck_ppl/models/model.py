"""What the checks ask of a model. The factor model and a user's NumPyro program both answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import xarray as xr
from scipy import sparse

from ..fits.fitted_topics import FittedTopics
from ..fits.prediction import Prediction
from ..kernels.batch import CountBatch
from ..parameters.trimmed import Trimmed
from ..posterior.chains import Schedule
from ..runtime.checkpoint import Checkpoint
from ..solver.estimator import Estimator
from ..statistics.statistic import Statistic

Block = tuple[np.ndarray, np.ndarray]  # some documents by some terms, as masks or positions


class Refit(NamedTuple):
    """A batch of replicates, each fitted by the rule that fitted the data."""

    parameters: Any
    prediction: Prediction
    converged: np.ndarray
    retried: np.ndarray
    iterations: np.ndarray


class Replicator(Protocol):
    """The part of a model that workers get. Parameters and counts are batches of its own making."""

    batch_size: int  # the most replicates to handle at once
    is_parallel: bool  # batches run side by side; otherwise one batch may use every core

    def estimate(self, n: int) -> Any:
        """The data's parameters, n times over."""

    def simulate(self, rngs: Sequence[np.random.Generator], parameters: Any) -> Any: ...

    def refit(self, counts: Any, start: Any) -> Refit: ...

    def present(self, prediction: Any, member: int) -> tuple[sparse.csr_array, Any]:
        """What a user's statistic gets."""


class Draw(NamedTuple):
    """One value of the parameters, from a posterior."""

    predict: Callable[[CountBatch], Prediction]
    simulate: Callable[[np.random.Generator], CountBatch]


class Model(ABC):
    """A model that has been fitted to `data`. What it cannot give, it refuses with `Lacking`."""

    data: Trimmed
    replicator: Replicator
    prediction: Prediction
    topics: FittedTopics  # the fit as loadings and factors, under the nearest of our families
    verdict_statistic: Statistic  # it tests the noise's shape if the noise's size is fitted
    estimator: Estimator | None = None  # refits Poisson counts, to show how much noise a fit hides
    explains_zeros = False  # beyond those that overdispersion makes
    is_slow_to_simulate = False

    @abstractmethod
    def groups(self) -> dict[str, xr.Dataset]:
        """The fit, for the result."""

    @abstractmethod
    def resumed(self, checkpoint: Checkpoint) -> Self:
        """With the fit that the checkpoint holds. A new checkpoint takes this one's."""

    def with_topics(self, fewer: FittedTopics) -> Model | None:
        """The same kind of model at another fit, if it can have another number of topics."""
        return None

    @abstractmethod
    def posterior(self, schedule: Schedule, seed: int, progress: bool) -> dict[str, xr.Dataset]:
        """ArviZ's groups, and `posterior_states`."""

    @abstractmethod
    def draw(self, states: xr.Dataset, number: int) -> Draw: ...

    @abstractmethod
    def chain_without(
        self, hidden: Block, seen: sparse.csr_array, shown: Block, states: xr.Dataset
    ) -> Callable[[int, int, np.random.Generator], Iterator[Draw]]:
        """Starts chains that know only the `seen` counts, given a state's number and a warm-up.

        Their draws, warm-up included, are of the `shown` part of the `hidden` block.
        """
