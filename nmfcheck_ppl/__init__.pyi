from . import datasets as datasets
from . import models as models
from .data.counts import Counts as Counts
from .data.readers.read import read_counts as read_counts

__version__: str
from .checks.bootstrap import bootstrap as bootstrap
from .fitting.api import fit as fit
from .fitting.fit import Fit as Fit
from .models.families import NegativeBinomial as NegativeBinomial
from .models.families import Tweedie as Tweedie
from .models.priors import Prior as Prior
from .results.inference_data import load_result as load_result
from .results.inference_data import save_result as save_result
