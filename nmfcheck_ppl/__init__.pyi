from . import datasets as datasets
from . import models as models
from .data.counts import Counts as Counts
from .data.readers.read import read_counts as read_counts

__version__: str
