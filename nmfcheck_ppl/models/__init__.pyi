from .priors import Prior as Prior
