from . import datasets as datasets
from . import models as models
from .data.counts import Counts as Counts

__version__: str
