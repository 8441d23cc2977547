"""What a family must say, and what follows from that. docs/adding-a-family.md has an example."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ..data.support import Support
from ..kernels.batch import CountBatch
from ..kernels.cell_terms import is_linear
from ..parameters.empty_cells import empty_sums
from ..parameters.estimates import By, Cells, Estimates, Folds
from ..parameters.stored_cells import loss_sums

Freedom = tuple[np.ndarray, np.ndarray]  # the parameters that each row, and each column, has fitted

_CLASSES: list[type[Family]] = []


class Family:
    """The law of a cell given its rate. Methods take arrays that broadcast together.

    A subclass is a frozen dataclass. It sets `cell_terms` and writes `variance`, `log_prob` and
    `draw`; for a posterior, also `draw_noise`. The rest suits counts with no dispersion to fit.
    """

    fixes_totals: ClassVar[bool] = False  # each row's total is given, and not drawn
    variance_is_rate: ClassVar[bool] = False  # the noise is Poisson
    verdict_statistic: ClassVar[str] = "dispersion"
    rates_depend_on_dispersion: ClassVar[bool] = False
    least_dispersion: ClassVar[float] = 0

    def __init_subclass__(cls) -> None:
        _CLASSES.append(cls)

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """The text that `as_family` turns back into this family."""
        return type(self).__name__.lower()

    @property
    def noise(self) -> str:
        """As a sentence names it."""
        return f"{self} noise"

    @property
    def title(self) -> str:
        return f"NMF with {self.noise}"

    @classmethod
    def variants(cls, asked: str) -> dict[str, Family]:
        """By name, those to offer someone who asked for this one."""
        return {cls().name: cls()}

    @property
    def support(self) -> Support:
        return "counts"

    @property
    def dispersion_by(self) -> By | None:
        """How many dispersions are estimated, if any."""
        return None

    @property
    def estimates_dispersion_in_steps(self) -> bool:
        """Whether `estimate_dispersions` depends on the present ones, and so must be repeated."""
        return True

    @property
    def skips_zeros(self) -> bool:
        """Whether the variance is proportional to the rate, so that nothing visits a zero."""
        return is_linear(self.cell_terms)

    @property
    def cell_by_cell(self) -> Family:
        """The same rates with independent cells, of which some can be held out."""
        return self

    def likelihood_scale(self, has_zeros: bool) -> str:
        """Log-likelihoods compare only on one scale."""
        return "probability"

    # The law.

    def variance(self, rates: Any, dispersions: Any) -> Any:
        raise NotImplementedError

    def log_prob(self, x: Any, rates: Any, dispersions: Any) -> Any:
        """On NumPy or JAX arrays, by `special_functions`. NumPyro's program uses it too."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, rates: np.ndarray, dispersions: Any) -> np.ndarray:
        raise NotImplementedError

    def row_log_probs(self, sums: Any, totals: Any, sizes: Any) -> Any:
        """If it skips the zeros: from what each row's counts gain, and what its zeros lose."""
        return sums - sizes

    def log_likelihoods(self, counts: CountBatch, estimates: Estimates) -> np.ndarray:
        """Each row's, with all its constants: (member, doc)."""
        return estimates.sum_by_row(estimates.all_cells(counts), self.log_prob)

    def simulate(self, rng: np.random.Generator, one: Estimates) -> CountBatch:
        """One replicate of a batch of one."""
        blocks = [
            sparse.csr_array(self.draw(rng, block.rates, one.dispersions(block)))
            for block in one.rate_blocks(0)
        ]
        return CountBatch.of(sparse.vstack(blocks, format="csr") if blocks[1:] else blocks[0])

    def covering_cells(
        self, counts: CountBatch, estimates: Estimates, folds: Folds | None = None
    ) -> Iterator[Cells]:
        """Cells whose weighted sums stand for those of all the cells that `folds` leaves in."""
        for block in estimates.all_cells(counts):
            if folds is not None:
                seen = folds[0][block.member, block.rows] != folds[1][block.member]
                block = block._replace(weights=seen)
            yield block

    # Fitting.

    @property
    def cell_terms(self) -> int:
        """The compiled loss that the solver minimises, from kernels/cell_terms.py."""
        raise NotImplementedError

    def with_shapes(self, estimates: Estimates) -> Estimates:
        """The estimates with the cell terms' `shape` in the place of the dispersions."""
        return estimates

    def deviances(self, counts: CountBatch, estimates: Estimates) -> np.ndarray:
        """Each row's: (member, doc)."""
        kind, shaped = self.cell_terms, self.with_shapes(estimates)
        added = loss_sums(counts, kind, shaped)
        return 2 * (empty_sums(kind, 0, shaped).losses + added)

    def tolerances(self, tol: float, nonzeros: np.ndarray, squares: np.ndarray) -> tuple[Any, Any]:
        """`tol` null standard deviations of half the deviance: an absolute and a relative part."""
        return tol * np.sqrt(nonzeros / 2), np.zeros(len(nonzeros))

    def estimate_dispersions(
        self, counts: CountBatch, estimates: Estimates, freedom: Freedom, folds: Folds | None
    ) -> Estimates:
        """One step from the present dispersions. Cells that `folds` holds out are ignored."""
        raise NotImplementedError

    # The posterior. Dispersions are arrays of (1, 1), (doc, 1) or (1, term).

    def draw_noise(self, rng: np.random.Generator, x: Any, rates: Any, dispersions: Any) -> Any:
        """Where x is Poisson(noise x rate): the noise given x. That makes Gibbs conjugate."""
        raise NotImplementedError

    def draw_events(
        self, rng: np.random.Generator, counts: CountBatch, estimates: Estimates
    ) -> CountBatch:
        """If it skips the zeros: Poisson counts behind these, whose mean is `empty_cell`'s loss."""
        return counts

    def sample_dispersion(self, n_docs: int, n_terms: int) -> Any:
        """The dispersion's prior, as NumPyro sites."""
        return 1.0

    def prior_dispersion(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """A draw from that prior, without the cost of compiling it."""
        return np.ones(shape)

    def next_dispersion(
        self,
        rng: np.random.Generator,
        counts: CountBatch,
        estimates: Estimates,
        folds: Folds | None,
    ) -> np.ndarray:
        """A step of a Markov chain on the dispersion, given the rates."""
        return estimates.dispersion(self.dispersion_by)

    def dispersion_sites(self, rng: np.random.Generator, dispersion: np.ndarray) -> dict[str, Any]:
        """Values for the sites of `sample_dispersion`."""
        return {}


def special_functions(array: Any) -> tuple[Any, Any]:
    """NumPy and scipy.special, or JAX's versions of them for a JAX array."""
    xp = array.__array_namespace__()
    return xp, import_module("scipy.special" if xp is np else "jax.scipy.special")


def as_family(family: str | Family) -> Family:
    """The family itself, or the one with that name."""
    if isinstance(family, Family):
        return family
    named = {name: one for cls in _CLASSES for name, one in cls.variants(str(family)).items()}
    if not isinstance(family, str) or family not in named:
        raise ValueError(f"Unknown family {family!r}. Choose from {sorted(named)}.")
    return named[family]
