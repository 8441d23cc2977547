"""Does this topic model fit these counts, and if not, where and why?"""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. They load on first use, so that
# `nmfcheck --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
