from . import datasets as datasets
from . import models as models
from .data.counts import Counts as Counts
from .data.readers.read import read_counts as read_counts

__version__: str
from .checks.bootstrap import bootstrap as bootstrap
from .checks.groups import check_groups as check_groups
from .checks.groups import compare_groups as compare_groups
from .checks.mimno_blei import mimno_blei as mimno_blei
from .checks.misfit import misfit as misfit
from .checks.predictive import predictive_checks as predictive_checks
from .checks.selection import compare_families as compare_families
from .checks.selection import select_k as select_k
from .fitting.api import fit as fit
from .fitting.fit import Fit as Fit
from .models.families import NegativeBinomial as NegativeBinomial
from .models.families import Tweedie as Tweedie
from .models.priors import Prior as Prior
from .posterior.api import sample_posterior as sample_posterior
from .posterior.api import sample_prior as sample_prior
from .posterior.kernel import Gibbs as Gibbs
from .reporting.text import summary as summary
from .results.inference_data import load_result as load_result
from .results.inference_data import save_result as save_result
from .workflow import check as check
