from . import datasets as datasets
from . import models as models

__version__: str
