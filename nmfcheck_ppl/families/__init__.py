"""Families of noise around the rates, one in each file. Other code asks what a family can do."""

from . import bursty, negative_binomial, poisson, tweedie  # noqa: F401  (they sign up by name)
