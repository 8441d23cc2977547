from .programs import bursty_nmf as bursty_nmf
from .programs import negative_binomial_nmf as negative_binomial_nmf
from .programs import poisson_nmf as poisson_nmf
from .programs import topic_model as topic_model
