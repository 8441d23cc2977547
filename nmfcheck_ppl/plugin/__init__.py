"""A user's own NumPyro model, through the same bootstrap and predictive checks."""
