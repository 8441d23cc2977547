"""The search for the best loadings and factors: one loop, with a Numba and a JAX pass."""
